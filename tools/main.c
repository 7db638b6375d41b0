#include "commands.h"

#include <stdio.h>
#include <string.h>

static const command *const commands[] = {&devices_command, &demo_command, &run_command,
                                          &bench_command,   &tune_command, &search_command};

static void print_commands(FILE *stream)
{
    fputs("usage: farattn COMMAND [OPTION...]\n\nLong-context attention on any OpenCL device.\n\n", stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`farattn COMMAND --help` shows options and examples, and `farattn --version` the version.\n"
          "The exit status is 0, 1 after a failure at run time, or 2 for bad input.\n"
          "\nExamples:\n"
          "  farattn devices\n"
          "  farattn demo\n"
          "  farattn bench --heads 8 --keys 4096 --causal\n",
          stream);
}

static outcome dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_commands(stderr);
        return BAD_INPUT;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_commands(stdout);
        return DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("farattn %s\n", far_version());
        return DONE;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(argv[1], commands[i]->name) == 0) {
            argv[1] = "farattn"; /* getopt_long() starts its messages with this */
            return commands[i]->main(argc - 1, argv + 1);
        }
    return REFUSE("unknown command '%s'; `farattn --help` lists the commands", argv[1]);
}

int main(int argc, char **argv)
{
    /* Results appear as they are measured, through a pipe too. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    const outcome result = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return FAIL("cannot write to standard output");
    return (int)result;
}
