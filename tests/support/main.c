/* farattn-tests [SUITE...] */
#include "rig.h"
#include "suite.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0); /* a driver's crash must not lose what was printed */
    const int status = settings_read(argv[0]) && rig_open() ? run_suites(argv + 1, argc - 1) : EXIT_FAILURE;
    release_down_to(0);
    return status;
}
