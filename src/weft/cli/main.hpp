#pragma once

namespace weft::cli {

// The whole `weft` command line. Returns the exit status.
int main(int argc, char** argv);

}  // namespace weft::cli
