#include "runner.h"

#include "devices.h"

#include <farattn/tuning_file.h>
#include <stdlib.h>

static outcome parse_path(const char *name, const char *text, void *field)
{
    const char *names[FAR_PATH_COUNT];
    for (far_path path = FAR_PATH_AUTO; path < FAR_PATH_COUNT; path++)
        names[path] = far_path_name(path);

    int choice = 0;
    TRY(parse_choice(name, text, names, FAR_PATH_COUNT, &choice));
    *(far_path *)field = (far_path)choice;
    return DONE;
}

const option_spec runner_options[] = {
    {"device", "gpu|cpu|INDEX|NAME", parse_text, offsetof(runner_settings, device),
     "as in `farattn devices`; part of a name will do (default the best)"},
    {"path", "NAME", parse_path, offsetof(runner_settings, path),
     "force one of the device's paths (default the fastest)"},
    {"cache", "FOLDER", parse_text, offsetof(runner_settings, cache_folder), "keep compiled kernels between runs"},
    {"tuning", "FILE", parse_text, offsetof(runner_settings, tuning_file), "use the tiles that `farattn tune` found"},
    {"verbose", NULL, parse_flag, offsetof(runner_settings, verbose), "log kernel builds and compiler output"},
    {0},
};

/* Errors are left out: they are printed where their status arrives. */
static void print_log(void *user, far_log_level level, const char *message)
{
    const runner *self = user;
    if (level == FAR_LOG_WARNING)
        notify("warning: %s", message);
    else if (level != FAR_LOG_ERROR && self->settings.verbose)
        notify("%s", message);
}

static void record_launch(void *user, const far_launch *launch)
{
    runner *self = user;
    if (self->recording)
        launch_log_add(&self->timed, launch);
}

static outcome replace_context(runner *self, far_context_options options)
{
    options.cache_folder = self->settings.cache_folder;
    options.log = print_log;
    options.on_launch = record_launch;
    options.user = self;

    far_context *context = NULL;
    TRY(from_library(far_context_create(&options, &context)));
    far_context_destroy(&self->context);
    self->context = context;
    self->queue = far_context_queue(context);
    self->path = options.path;
    return DONE;
}

outcome runner_open(runner *self)
{
    cl_device_id device = NULL;
    TRY(choose_device(self->settings.device, &device));
    TRY(from_library(far_device_describe(device, &self->device)));
    TRY(replace_context(self, (far_context_options){.device = device, .profiling = true, .path = self->settings.path}));
    return self->settings.tuning_file ? from_library(far_tuning_load(self->context, self->settings.tuning_file)) : DONE;
}

outcome runner_copy_tuning(const runner *self, far_tuning_entry **entries, size_t *count)
{
    TRY(from_library(far_tuning_get(self->context, NULL, 0, count)));
    *entries = allocate((int64_t)*count + 1, sizeof **entries);
    return *entries ? from_library(far_tuning_get(self->context, *entries, *count, count)) : FAILED;
}

outcome runner_force_path(runner *self, far_path path)
{
    if (path == self->path)
        return DONE;
    far_tuning_entry *entries = NULL;
    size_t count = 0;
    outcome result = runner_copy_tuning(self, &entries, &count);
    if (result == DONE)
        result = replace_context(self, (far_context_options){.queue = self->queue, .path = path});
    if (result == DONE)
        result = from_library(far_tuning_set(self->context, entries, count));
    free(entries);
    return result;
}

outcome runner_overwrite(const runner *self, cl_mem buffer, size_t bytes)
{
    /* Drivers fill fastest in whole words. */
    const cl_uint ones = CL_UINT_MAX;
    const size_t width = bytes % sizeof ones == 0 ? sizeof ones : 1;
    const size_t most = 1U << 30; /* NVIDIA's driver hangs on a fill of 8 GiB */
    for (size_t at = 0; at < bytes; at += most)
        TRY(from_opencl(clEnqueueFillBuffer(self->queue, buffer, &ones, width, at,
                                            bytes - at < most ? bytes - at : most, 0, NULL, NULL),
                        "filling a buffer"));
    return DONE;
}

void runner_record(runner *self, const char *name, cl_event event)
{
    record_launch(self, &(far_launch){name, event});
    clReleaseEvent(event);
}

outcome runner_copy(runner *self, cl_mem to, cl_mem from, size_t bytes)
{
    cl_event copied = NULL;
    TRY(from_opencl(clEnqueueCopyBuffer(self->queue, from, to, 0, 0, bytes, 0, NULL, &copied), "copying a buffer"));
    runner_record(self, "copy", copied);
    return DONE;
}

void runner_close(runner *self)
{
    /* A driver that is still working when the process exits may crash. */
    if (self->queue)
        clFinish(self->queue);
    if (self->kernels)
        clReleaseProgram(self->kernels);
    launch_log_clear(&self->timed);
    far_context_destroy(&self->context);
}
