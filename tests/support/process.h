/* Other programs, run from a test. To change their environment, start the command with "env". */
#ifndef TESTS_PROCESS_H
#define TESTS_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define COMMAND(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A launcher that leaves Oclgrind as the only device. */
#define OCLGRIND(...) COMMAND("env", "FARATTN_TEST_DEVICE=any", "oclgrind", __VA_ARGS__)

typedef struct process {
    pid_t id;
    int status; /* as a shell gives it: 128 + N after signal N */
    const char *folder;
    const char *output, *errors; /* standard output and standard error */
} process;

/* `command` ends with NULL. */
process run_process(const char *const *command);

/* The two halves of run_process(), for programs that run side by side. */
process start_process(const char *const *command);
process finish_process(process started);

/* Starts an inner suite of this program under `launcher`, a command such as {"env", "NAME=value"} or {"oclgrind"}. */
process start_inner_suite(const char *const *launcher, const char *suite);

/* Fails the test with the program's output unless it exited with 0. */
void expect_success(process finished);

/* Returns true if it has skipped the running test for want of the program. */
bool lacks_program(const char *program);

/* The file's bytes and a terminating zero. `size` may be NULL. */
char *read_file(const char *path, size_t *size);
void write_file(const char *path, const void *bytes, size_t size);

#endif
