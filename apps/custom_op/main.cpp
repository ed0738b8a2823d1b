// The whole `weft` command line, for decks that use `op: swish`.

#include <weft/api/program.hpp>

#include "swish.hpp"

int main(int argc, char** argv) { return weft::api::main(argc, argv, swish_ops()); }
