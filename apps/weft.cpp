#include <weft/api/program.hpp>

int main(int argc, char** argv) { return weft::api::main(argc, argv); }
