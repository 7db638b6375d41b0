#include "catalogue.h"
#include "commands.h"
#include "selection.h"
#include "sweep.h"

enum {
    TOUR_MS = 60 * 1000, /* for the whole catalogue, when no workload is named */
    TOUR_SHARES = 8,     /* a workload may take an eighth of the time that is left, so the last ones get their turn */
};

typedef struct bench {
    bool list, json, launches;
    selection chosen;
    sweep_settings sweep;
    bool has_sweep_options;
    runner on;
    outcome verdict; /* a wrong result fails the command, but not the workloads after it */
} bench;

static const option_spec bench_options[] = {
    {"list", NULL, parse_flag, offsetof(bench, list), "show the workloads and run none"},
    {"json", NULL, parse_flag, offsetof(bench, json), "print one object a line"},
    {"launches", NULL, parse_flag, offsetof(bench, launches), "also print the median time of each kernel launch"},
    {"unfused", NULL, parse_flag, offsetof(bench, chosen.unfused), "also time CLBlast, a softmax and CLBlast again"},
    {0},
};

static outcome print_result(const bench *self, const measurement *result)
{
    if (self->json)
        return print_json(result, self->launches ? &self->on.timed : NULL);
    print_table_row(result);
    return self->launches ? print_launches(&self->on.timed) : DONE;
}

static outcome measure_and_print(bench *self, const workload *entry)
{
    measurement result;
    TRY(workload_measure(entry, &self->on, time_carefully, &result));
    TRY(print_result(self, &result));
    if (require_accuracy(&result) != DONE)
        self->verdict = FAILED;
    return DONE;
}

static outcome tour_catalogue(bench *self)
{
    const double deadline = wall_clock_ms() + TOUR_MS;
    for (const workload *listed = catalogue; listed->name; listed++) {
        workload entry;
        if (!selection_admits(&self->chosen, listed, &self->on, &entry))
            continue;
        double ms = 0;
        TRY(workload_estimate(&entry, &self->on, &ms));
        if (careful_timing_ms(ms) <= (deadline - wall_clock_ms()) / TOUR_SHARES)
            TRY(measure_and_print(self, &entry));
        else
            notify("skipped %s: up to %.0f s here; name it to run it", entry.name, careful_timing_ms(ms) / 1e3);
    }
    return DONE;
}

static outcome run_workloads(bench *self)
{
    TRY(selection_load(&self->chosen));
    TRY(runner_open(&self->on));
    if (!self->json)
        print_table_heading(&self->on);
    const int count = selection_count(&self->chosen);
    if (!count)
        TRY(tour_catalogue(self));
    for (int i = 0; i < count; i++) {
        const workload entry = selection_at(&self->chosen, i);
        if (workload_fits_memory(&entry, &self->on))
            TRY(measure_and_print(self, &entry));
    }
    return self->verdict;
}

static outcome run_sweep(bench *self)
{
    const selection *chosen = &self->chosen;
    if (!self->sweep.wanted)
        return REFUSE("--count, --seconds, --gflop, --part and --build-only need --sweep");
    if (selection_count(chosen) || chosen->type || chosen->changes_call || chosen->unfused || self->launches)
        return REFUSE("--sweep draws its own cases, so it takes no workload, no option for one, and no --launches");
    self->sweep.seed = (uint64_t)chosen->seed.value;
    self->sweep.list = self->list;
    self->sweep.json = self->json;
    return sweep_run(&self->sweep, &self->on);
}

static outcome parse_and_run(bench *self, int argc, char **argv)
{
    const option_group own[] = {
        {"Options", bench_options, self}, {"A sweep", sweep_options, &self->sweep, &self->has_sweep_options}, {0}};
    TRY(selection_parse(&self->chosen, &bench_command, own, &self->on.settings, argc, argv));
    if (self->has_sweep_options)
        return run_sweep(self);
    if (!self->list)
        return run_workloads(self);
    if (argc > 2)
        return REFUSE("--list takes no other arguments");
    catalogue_print();
    return DONE;
}

static outcome bench_main(int argc, char **argv)
{
    bench self = {0};
    const outcome result = parse_and_run(&self, argc, argv);
    selection_free(&self.chosen);
    runner_close(&self.on);
    return result;
}

const command bench_command = {
    .name = "bench",
    .summary = "Times workloads on random inputs, and checks sampled rows against float64.",
    .usage = "bench [WORKLOAD...] [OPTION...]",
    .examples = "  farattn bench  # what fits the device in about a minute\n"
                "  farattn bench causal-16k --dtype bf16 --json\n"
                "  farattn bench causal-4k --unfused  # what fusion buys on this device\n"
                "  farattn bench decode-b32 --kv-type q8_0 --page-size 32 --ragged\n"
                "  farattn bench --heads 16 --kv-heads 4 --keys 8192 --dim 64 --causal\n"
                "  farattn bench --keys 32768 --structured --vertical-slash 500,700 --launches\n"
                "  farattn bench --sweep --seed 7 --seconds 120  # shapes that nobody tuned for\n",
    .takes_operands = true,
    .main = bench_main,
};
