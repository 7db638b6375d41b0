#include "catalogue.h"
#include "commands.h"
#include "output_file.h"
#include "progress.h"
#include "selection.h"
#include "tile_search.h"

#include <farattn/tuning_file.h>
#include <stdlib.h>

enum {
    DEFAULT_SECONDS = 600,
    LONGEST_USUAL_MS = 250, /* of a run of a workload that the user has not named */
    MAX_WORKLOADS = 64,
    MAX_CLASSES = 4 * MAX_WORKLOADS, /* a workload launches prompts, steps, sparse prompts and key scores at most */
};

typedef struct found_class {
    far_tuning_entry in_use;
    uint64_t workloads; /* a bit for each that launches it */
} found_class;

typedef struct tune {
    const char *out;
    int64_t seconds;
    selection chosen;
    runner on;
    workload workloads[MAX_WORKLOADS];
    found_class classes[MAX_CLASSES];
    int workload_count, class_count;
} tune;

static const option_spec tune_options[] = {
    {"out", "FILE", parse_text, offsetof(tune, out), "the tuning file to write; --tuning names one to start from"},
    {"seconds", "N", parse_positive, offsetof(tune, seconds), "about how long to search at most (default 600)"},
    {0},
};

static const char *const usual_on_cpu[] = {"cpu-f16", "cpu-f32", "cpu-bf16", "cpu-decode", NULL};
static const char *const usual_on_gpu[] = {"causal-1k",       "causal-4k",  "causal-16k",  "causal-16k-d64",
                                           "causal-16k-d256", "decode-8k",  "decode-b32",  "decode-q8",
                                           "decode-q4",       "rerope-16k", "patterns-8k", NULL};

static void note_classes(tune *self, int index)
{
    const launch_log *timed = &self->on.timed;
    for (int i = 0; i < launches_per_run(timed); i++) {
        const far_tuning_entry *tile = &timed->launches[i].tile;
        if (tile->kernel.path == FAR_PATH_AUTO)
            continue;
        int at = 0;
        while (at < self->class_count && !same_class(&self->classes[at].in_use.kernel, &tile->kernel))
            at++;
        if (at == MAX_CLASSES)
            return;
        self->class_count += at == self->class_count;
        self->classes[at].in_use = *tile;
        self->classes[at].workloads |= (uint64_t)1 << index;
    }
}

static outcome add_workload(tune *self, workload entry)
{
    double ms = 0;
    progress_show(0, "finding the kernels of %s", entry.name);
    TRY(workload_time(&entry, &self->on, time_quickly, &ms));
    note_classes(self, self->workload_count);
    self->workloads[self->workload_count++] = entry;
    return DONE;
}

static outcome add_usual_workloads(tune *self)
{
    const bool is_cpu = self->on.device.type & CL_DEVICE_TYPE_CPU;
    for (const char *const *name = is_cpu ? usual_on_cpu : usual_on_gpu; *name; name++) {
        workload entry;
        double ms = 0;
        if (!selection_admits(&self->chosen, catalogue_find(*name), &self->on, &entry))
            continue;
        TRY(workload_estimate(&entry, &self->on, &ms));
        if (ms <= LONGEST_USUAL_MS)
            TRY(add_workload(self, entry));
        else
            notify("skipped %s: a run takes up to %.1f s here; name it to tune it", entry.name, ms / 1e3);
    }
    return DONE;
}

static outcome find_classes(tune *self)
{
    const int count = selection_count(&self->chosen);
    for (int i = 0; i < count; i++) {
        const workload entry = selection_at(&self->chosen, i);
        if (workload_fits_memory(&entry, &self->on))
            TRY(add_workload(self, entry));
    }
    if (!count)
        TRY(add_usual_workloads(self));
    progress_clear();
    return self->class_count ? DONE : FAIL("no workload ran a kernel that can be tuned; name one, or give a shape");
}

static outcome tune_class(tune *self, int index, double deadline_ms)
{
    const found_class *found = &self->classes[index];
    workload users[MAX_WORKLOADS];
    const double now = wall_clock_ms();
    tile_search search = {&self->on,
                          found->in_use,
                          users,
                          .deadline_ms = now + (deadline_ms - now) / (self->class_count - index),
                          .done_before = (double)index / self->class_count,
                          .portion = 1.0 / self->class_count};
    for (int i = 0; i < self->workload_count; i++)
        if (found->workloads >> i & 1)
            users[search.workload_count++] = self->workloads[i];
    TRY(tile_search_run(&search));

    printf("%-34s%4zu of %-4zu%10.4f%10.4f  %s%s\n", label_class(&search.best.kernel).text, search.tried,
           search.candidates, search.first_ms, search.best_ms, label_shape(&search.best).text,
           search.best_ms < search.first_ms ? "" : " (as before)");

    /* After each class, so that an interruption loses little. */
    return far_tuning_save(self->on.context, self->out) == FAR_OK ? DONE : FAIL("%s", far_error_message());
}

static outcome search_and_save(tune *self)
{
    output_file planned;
    if (!self->out)
        return REFUSE("--out is missing: name the tuning file to write");
    TRY(output_file_plan(&planned, self->out));
    if (planned.exists && !S_ISREG(planned.existing.st_mode))
        return REFUSE("--out must be a regular file, which %s is not", self->out);
    if (selection_count(&self->chosen) > MAX_WORKLOADS)
        return REFUSE("name at most %d workloads", MAX_WORKLOADS);
    TRY(selection_load(&self->chosen));
    TRY(runner_open(&self->on));

    const double deadline_ms = wall_clock_ms() + 1e3 * (double)self->seconds;
    TRY(find_classes(self));
    printf("Device: %s (%s)\n\n", self->on.device.name, self->on.device.platform);
    printf("%-34s%-12s%10s%10s  %s\n", "class", "   tried", "ms before", "ms after", "tile");
    for (int i = 0; i < self->class_count; i++)
        TRY(tune_class(self, i, deadline_ms));
    printf("\nWrote %s\n", self->out);
    return DONE;
}

static outcome tune_main(int argc, char **argv)
{
    tune self = {.seconds = DEFAULT_SECONDS};
    const option_group own[] = {{"Options", tune_options, &self}, {0}};
    outcome result = selection_parse(&self.chosen, &tune_command, own, &self.on.settings, argc, argv);
    if (result == DONE)
        result = search_and_save(&self);
    selection_free(&self.chosen);
    runner_close(&self.on);
    return result;
}

const command tune_command = {
    .name = "tune",
    .summary = "Searches for faster tiles on this device, and writes them to a tuning file.",
    .usage = "tune [WORKLOAD...] --out FILE [OPTION...]",
    .examples = "  farattn tune --out tuning.json  # usual workloads, for up to ten minutes\n"
                "  farattn tune causal-4k decode-b32 --dtype bf16 --seconds 120 --out tuning.json\n"
                "  farattn tune --heads 16 --keys 8192 --dim 80 --causal --tuning tuning.json --out tuning.json\n"
                "  farattn bench causal-4k --tuning tuning.json\n",
    .takes_operands = true,
    .main = tune_main,
};
