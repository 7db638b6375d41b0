/* Command lines. An option is one row of a table, which drives both parsing and --help. */
#ifndef OPTIONS_H
#define OPTIONS_H

#include "outcome.h"

#include <farattn/tensor.h>

/* Stores the value of the option `name` in `field`, or refuses it. */
typedef outcome option_parser(const char *name, const char *text, void *field);

typedef struct option_spec {
    const char *name;  /* NULL ends a table */
    const char *value; /* its name in the help; NULL for a flag */
    option_parser *parse;
    size_t offset; /* of the field in the group's settings */
    const char *help;
} option_spec;

typedef struct option_group {
    const char *title; /* NULL ends a list */
    const option_spec *options;
    void *settings;
    bool *given; /* optional: set when any of the options appears */
} option_group;

typedef struct command {
    const char *name, *summary, *usage, *examples;
    bool takes_operands;
    outcome (*main)(int argc, char **argv);
} command;

/* Fills the groups' settings, and leaves the operands in argv from optind on. --help prints and exits. */
outcome parse_options(const command *self, const option_group *groups, int argc, char **argv);

/* Reads a decimal integer from the start of `*text` and steps past it. False if there is none, or it overflows. */
bool scan_integer(const char **text, int64_t *value);

/* Whether the text is two integers, neither negative, with a comma between. */
bool scan_pair(const char *text, int64_t *first, int64_t *second);

outcome parse_integer(const char *name, const char *text, int64_t least, int64_t *value);

/* Finds `text` among `count` choices, or refuses it with a list of them. */
outcome parse_choice(const char *name, const char *text, const char *const *choices, int count, int *choice);

outcome parse_type_among(const char *name, const char *text, const far_type *types, int count, far_type *type);

option_parser parse_flag;     /* bool */
option_parser parse_text;     /* const char *, not empty */
option_parser parse_positive; /* int64_t */
option_parser parse_count;    /* far_optional_int, not negative */
option_parser parse_real;     /* far_optional_real, finite */
option_parser parse_type;     /* far_type */

#endif
