/* The subcommands, each in the file of its name. */
#ifndef COMMANDS_H
#define COMMANDS_H

#include "options.h"

extern const command bench_command, demo_command, devices_command, run_command, search_command, tune_command;

#endif
