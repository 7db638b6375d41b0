/* How a step of the tool ended. A step that fails has already said why on stderr. */
#ifndef OUTCOME_H
#define OUTCOME_H

#include <farattn/base.h>

/* The values are the exit statuses. */
typedef enum outcome { DONE = 0, FAILED = 1, BAD_INPUT = 2 } outcome;

#define TRY(step) \
    do { \
        const outcome tried = (step); \
        if (tried != DONE) \
            return tried; \
    } while (0)

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

/* Prints one line on stderr. */
__attribute__((format(printf, 1, 2))) void notify(const char *format, ...);

#define FAIL(...) (notify(__VA_ARGS__), FAILED)
#define REFUSE(...) (notify(__VA_ARGS__), BAD_INPUT)

outcome from_library(far_status status);
outcome from_opencl(cl_int error, const char *action);

/* Zeroed memory, or NULL after a message. A count of zero succeeds. */
void *allocate(int64_t count, size_t size);

#endif
