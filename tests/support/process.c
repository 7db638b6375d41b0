#include "process.h"

#include "suite.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

/* Khronos's OpenCL loader cuts this variable short where it lies, and a child would miss every later driver. */
static const char drivers_variable[] = "OCL_ICD_FILENAMES";
static char *drivers;

__attribute__((constructor)) static void remember_drivers(void)
{
    const char *value = getenv(drivers_variable);
    drivers = value ? strdup(value) : NULL;
}

process start_process(const char *const *command)
{
    if (drivers)
        setenv(drivers_variable, drivers, true);
    process started = {.folder = temporary_folder()};
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, format("%s/out", started.folder), O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, format("%s/err", started.folder), O_WRONLY | O_CREAT, 0600);
    const int error = posix_spawnp(&started.id, command[0], &files, NULL, (char *const *)command, environ);
    posix_spawn_file_actions_destroy(&files);
    ck_assert_msg(error == 0, "cannot start %s: %s", command[0], strerror(error));
    return started;
}

process finish_process(process started)
{
    int status = 0;
    ck_assert_int_eq(waitpid(started.id, &status, 0), started.id);
    started.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    started.output = read_file(format("%s/out", started.folder), NULL);
    started.errors = read_file(format("%s/err", started.folder), NULL);
    return started;
}

process run_process(const char *const *command) { return finish_process(start_process(command)); }

process start_inner_suite(const char *const *launcher, const char *suite)
{
    /* The choice of tests and their log are this process's own. */
    const char *command[32] = {"env", "-uCK_RUN_SUITE", "-uCK_RUN_CASE", "-uCK_TAP_LOG_FILE_NAME",
                               "-uFARATTN_TEST_PATHS"};
    int words = 5;
    while (*launcher && words < COUNT(command) - 3)
        command[words++] = *launcher++;
    command[words++] = settings.program;
    command[words] = suite;
    return start_process(command);
}

void expect_success(process finished)
{
    ck_assert_msg(finished.status == 0, "exit status %d\n%.1800s%.1800s", finished.status, finished.output,
                  finished.errors);
}

bool lacks_program(const char *program)
{
    const process search = run_process(COMMAND("sh", "-c", "command -v \"$0\"", program));
    return skip_unless(search.status == 0, format("%s is not installed", program));
}

static FILE *open_file(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);
    ck_assert_msg(file != NULL, "cannot open %s", path);
    return file;
}

char *read_file(const char *path, size_t *size)
{
    FILE *file = open_file(path, "rb");
    struct stat status;
    ck_assert_int_eq(fstat(fileno(file), &status), 0);
    char *bytes = test_memory((size_t)status.st_size + 1, 1);
    const size_t count = fread(bytes, 1, (size_t)status.st_size, file);
    fclose(file);
    if (size)
        *size = count;
    return bytes;
}

void write_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = open_file(path, "wb");
    const size_t count = fwrite(bytes, 1, size, file);
    ck_assert_msg(fclose(file) == 0 && count == size, "cannot write %s", path);
}
