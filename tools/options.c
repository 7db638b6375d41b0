#include "options.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_OPTIONS = 96,
    MAX_TYPES = 16,
    FIRST_CODE = 256, /* past the characters that getopt_long() returns */
};

static void print_help(const command *self, const option_group *groups)
{
    printf("usage: farattn %s\n\n%s\n", self->usage, self->summary);
    for (const option_group *group = groups; group->title; group++) {
        printf("\n%s:\n", group->title);
        for (const option_spec *spec = group->options; spec->name; spec++) {
            char form[64];
            snprintf(form, sizeof form, "--%s %s", spec->name, spec->value ? spec->value : "");
            printf("  %-31s%s\n", form, spec->help);
        }
    }
    printf("\nExamples:\n%s", self->examples);
}

outcome parse_options(const command *self, const option_group *groups, int argc, char **argv)
{
    struct option table[MAX_OPTIONS + 2] = {0};
    struct entry {
        const option_group *group;
        const option_spec *spec;
        bool seen;
    } entries[MAX_OPTIONS] = {0};

    int count = 0;
    for (const option_group *group = groups; group->title; group++)
        for (const option_spec *spec = group->options; spec->name; spec++, count++) {
            assert(count < MAX_OPTIONS);
            entries[count] = (struct entry){group, spec};
            table[count] =
                (struct option){spec->name, spec->value ? required_argument : no_argument, NULL, FIRST_CODE + count};
        }
    table[count] = (struct option){"help", no_argument, NULL, 'h'};

    optind = 0; /* starts afresh, as a sweep reads many command lines */
    for (int code; (code = getopt_long(argc, argv, "h", table, NULL)) != -1;) {
        if (code == 'h') {
            print_help(self, groups);
            exit(DONE);
        }
        if (code < FIRST_CODE || code >= FIRST_CODE + count)
            return REFUSE("`farattn %s --help` lists the options", self->name);

        struct entry *entry = &entries[code - FIRST_CODE];
        if (entry->seen && entry->spec->value)
            return REFUSE("--%s is given twice", entry->spec->name);
        entry->seen = true;
        if (entry->group->given)
            *entry->group->given = true;
        TRY(entry->spec->parse(entry->spec->name, optarg, (char *)entry->group->settings + entry->spec->offset));
    }
    if (optind < argc && !self->takes_operands)
        return REFUSE("unexpected argument '%s'; see `farattn %s --help`", argv[optind], self->name);
    return DONE;
}

bool scan_integer(const char **text, int64_t *value)
{
    const char *start = *text;
    char *end = NULL;
    errno = 0;
    *value = strtoll(start, &end, 10);
    *text = end;
    return end != start && errno == 0;
}

bool scan_pair(const char *text, int64_t *first, int64_t *second)
{
    return scan_integer(&text, first) && *text++ == ',' && scan_integer(&text, second) && !*text && *first >= 0 &&
           *second >= 0;
}

outcome parse_integer(const char *name, const char *text, int64_t least, int64_t *value)
{
    const char *rest = text;
    if (!scan_integer(&rest, value) || *rest)
        return REFUSE("--%s takes a whole number of up to 64 bits, not '%s'", name, text);
    return *value >= least ? DONE : REFUSE("--%s must be at least %" PRId64 ", not %s", name, least, text);
}

outcome parse_choice(const char *name, const char *text, const char *const *choices, int count, int *choice)
{
    char allowed[256] = "";
    for (*choice = 0; *choice < count; ++*choice) {
        if (strcmp(text, choices[*choice]) == 0)
            return DONE;
        const size_t used = strlen(allowed);
        snprintf(allowed + used, sizeof allowed - used, "%s%s", used ? ", " : "", choices[*choice]);
    }
    return REFUSE("--%s takes one of %s, not '%s'", name, allowed, text);
}

outcome parse_flag(const char *name, const char *text, void *field)
{
    (void)name;
    (void)text;
    *(bool *)field = true;
    return DONE;
}

outcome parse_text(const char *name, const char *text, void *field)
{
    *(const char **)field = text;
    return *text ? DONE : REFUSE("--%s is empty", name);
}

outcome parse_positive(const char *name, const char *text, void *field) { return parse_integer(name, text, 1, field); }

outcome parse_count(const char *name, const char *text, void *field)
{
    far_optional_int *count = field;
    count->set = true;
    return parse_integer(name, text, 0, &count->value);
}

outcome parse_real(const char *name, const char *text, void *field)
{
    char *end = NULL;
    const double value = strtod(text, &end);
    if (end == text || *end || !isfinite(value))
        return REFUSE("--%s takes a finite number, not '%s'", name, text);
    *(far_optional_real *)field = (far_optional_real)FAR_SET(value);
    return DONE;
}

outcome parse_type_among(const char *name, const char *text, const far_type *types, int count, far_type *type)
{
    const char *names[MAX_TYPES];
    assert(count <= MAX_TYPES);
    for (int i = 0; i < count; i++)
        names[i] = far_type_name(types[i]);

    int choice = 0;
    TRY(parse_choice(name, text, names, count, &choice));
    *type = types[choice];
    return DONE;
}

outcome parse_type(const char *name, const char *text, void *field)
{
    static const far_type types[] = {FAR_F32, FAR_F16, FAR_BF16};
    return parse_type_among(name, text, types, COUNT_OF(types), field);
}
