// The whole driver is compiled as this one file, so that the check of an access can be inlined.
#include "accesses.cc"
#include "api.cc"
#include "block.cc"
#include "kernel_calls.cc"
#include "launch.cc"
#include "races.cc"
#include "scheduling.cc"
#include "tiles.cc"
