#include "sweep.h"

#include "commands.h"
#include "selection.h"
#include "speed_limits.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

enum { DEFAULT_COUNT = 48, MOST_CASES = 1000000, WORST_SHOWN = 8 };

static outcome parse_part(const char *name, const char *text, void *field)
{
    sweep_part *part = field;
    const char *rest = text;
    if (!scan_integer(&rest, &part->index) || *rest++ != '/' || !scan_integer(&rest, &part->count) || *rest ||
        part->index < 1 || part->index > part->count || part->count > MOST_CASES)
        return REFUSE("--%s takes I/N, with I from 1 to N, such as 3/16, not '%s'", name, text);
    return DONE;
}

#define AT(member) offsetof(sweep_settings, member)

const option_spec sweep_options[] = {
    {"sweep", NULL, parse_flag, AT(wanted), "cases that follow from --seed, and the worst against their limits"},
    {"count", "N", parse_positive, AT(count), "  this many (default 48)"},
    {"seconds", "N", parse_positive, AT(seconds), "  or as many as begin in this time"},
    {"gflop", "N", parse_positive, AT(gflop),
     "  the most work in one (default 4000 on tensor cores, 200, 20 on a CPU)"},
    {"part", "I/N", parse_part, AT(part), "  only every Nth of them, from the Ith"},
    {"build-only", NULL, parse_flag, AT(build_only), "  only fill --cache with their kernels"},
    {0},
};

typedef struct finding {
    double ratio; /* of the time to its limit */
    case_text options;
} finding;

/* The worst first. */
typedef struct ranking {
    const char *title;
    int64_t count, over;
    finding worst[WORST_SHOWN];
} ranking;

enum { PROMISED, UNPROMISED, HOST, RANKINGS };

typedef struct sweep {
    const sweep_settings *settings;
    runner *on;
    sweep_bounds bounds;
    yardsticks yardsticks;
    ranking rankings[RANKINGS];
    int64_t failures;
} sweep;

typedef struct sweep_result {
    int64_t index;
    case_text options;
    measurement measured;
    double host_ms;
    bool is_host_warm; /* a lone run, after a long wait, finds the host's caches cold */
    speed_limits limits;
} sweep_result;

static sweep_bounds bounds_for(const sweep_settings *settings, const runner *on)
{
    /* Memory grows with the work, as a slow device is slow to fill it too. */
    const double bytes_per_gflop = 12e6, most_bytes = 2e9;
    const far_device_info *device = &on->device;
    const double usual = device->type & CL_DEVICE_TYPE_CPU ? 20 : device->has_path[FAR_PATH_MMA] ? 4000 : 200;
    const double gflop = settings->gflop ? (double)settings->gflop : usual;
    const double room = fmin((double)device->memory_bytes / 8, (double)device->max_buffer_bytes / 2);
    return (sweep_bounds){gflop * 1e9, fmin(fmin(gflop * bytes_per_gflop, most_bytes), room),
                          .without_f32 = on->settings.path == FAR_PATH_MMA, .without_layers = !HAS_CLBLAST};
}

static void rank(ranking *self, double ratio, const case_text *options)
{
    self->count++;
    self->over += ratio > 1;
    finding held = {ratio, *options};
    for (int i = 0; i < WORST_SHOWN; i++)
        if (held.ratio > self->worst[i].ratio) {
            const finding displaced = self->worst[i];
            self->worst[i] = held;
            held = displaced;
        }
}

static outcome print_case_json(const sweep_result *r)
{
    json_t *object =
        json_pack("{sI ss ss sf so? sb sf so? so?}", "case", (json_int_t)r->index, "options", r->options.text, "path",
                  far_path_name(r->measured.report.path), "ms", r->measured.ms, "limit_ms",
                  r->limits.ms > 0 ? json_real(r->limits.ms) : NULL, "promised", r->limits.is_promised, "host_ms",
                  r->host_ms, "host_limit_ms", r->limits.host_ms > 0 ? json_real(r->limits.host_ms) : NULL, "error",
                  json_real(r->measured.error));
    if (!object)
        return FAIL("no host memory for the JSON of a case");
    json_dumpf(object, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(object);
    return DONE;
}

typedef struct ratio_text {
    char text[16];
} ratio_text;

static ratio_text text_of(double ratio)
{
    ratio_text made = {"-"};
    if (ratio > 0)
        snprintf(made.text, sizeof made.text, "%.2f", ratio);
    return made;
}

static outcome report_case(sweep *self, const sweep_result *r)
{
    const double ratio = r->limits.ms > 0 ? r->measured.ms / r->limits.ms : 0;
    const double host_ratio = r->limits.host_ms > 0 && r->is_host_warm ? r->host_ms / r->limits.host_ms : 0;
    if (ratio > 0)
        rank(&self->rankings[r->limits.is_promised ? PROMISED : UNPROMISED], ratio, &r->options);
    if (host_ratio > 0)
        rank(&self->rankings[HOST], host_ratio, &r->options);
    if (self->settings->json)
        return print_case_json(r);

    printf("%4" PRId64 "  %-8s%10.4f%9s%9.1f%9s%9.1e  %s\n", r->index, far_path_name(r->measured.report.path),
           r->measured.ms, text_of(ratio).text, 1e3 * r->host_ms, text_of(host_ratio).text, r->measured.error,
           r->options.text);
    return DONE;
}

static outcome run_workload(sweep *self, const workload *entry, sweep_result *r)
{
    runner *on = self->on;
    if (self->settings->list) {
        puts(r->options.text);
        return DONE;
    }
    TRY(workload_measure(entry, on, self->settings->build_only ? time_once : time_briefly, &r->measured));
    r->host_ms = on->timed.host_ms;
    r->is_host_warm = on->timed.runs > 2;
    TRY(find_speed_limits(&self->yardsticks, entry, &r->measured, launches_per_run(&on->timed), &r->limits));
    if (!self->settings->build_only)
        TRY(report_case(self, r));
    return require_accuracy(&r->measured);
}

static outcome run_case(sweep *self, sweep_result *r)
{
    case_text words = r->options;
    char *argv[sizeof words.text / 2 + 2] = {"farattn"}, *rest = NULL;
    int argc = 1;
    for (char *word = strtok_r(words.text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        argv[argc++] = word;

    selection chosen = {0};
    outcome result = selection_parse(&chosen, &bench_command, &(option_group){0}, &self->on->settings, argc, argv);
    if (result == DONE)
        result = selection_load(&chosen);
    if (result == DONE) {
        const workload entry = selection_at(&chosen, 0);
        result = run_workload(self, &entry, r);
    }
    selection_free(&chosen);
    return result;
}

static void print_summary(const sweep *self)
{
    const yardsticks *y = &self->yardsticks;
    printf("\nYardsticks: reading %.1f GB/s, a launch %.1f us, its enqueue %.1f us", y->read_gb_per_s,
           1e3 * y->launch_ms, 1e3 * y->enqueue_ms);
    printf("\n\n%-8s%6s%6s%7s%9s%12s\n", "path", "type", "dim", "v dim", "TFLOP/s", "/ dim 128's");
    for (const dense_speed *d = y->dense; d < y->dense + y->dense_count; d++)
        printf("%-8s%6s%6" PRId64 "%7" PRId64 "%9.3g%12.2f\n", far_path_name(d->path), d->is_f32 ? "f32" : "f16",
               d->dim, d->v_dim, d->tflops, d->usual_tflops > 0 ? d->tflops / d->usual_tflops : 1);

    const far_path forced = self->on->settings.path;
    for (const ranking *r = self->rankings; r < self->rankings + RANKINGS; r++) {
        printf("\n%s: %" PRId64 " of %" PRId64 " over their limit\n", r->title, r->over, r->count);
        for (int i = 0; i < WORST_SHOWN && i < r->count; i++)
            printf("%7.2f  farattn bench %s%s%s\n", r->worst[i].ratio, r->worst[i].options.text,
                   forced ? " --path " : "", forced ? far_path_name(forced) : "");
    }
}

static outcome check_settings(const sweep_settings *s, const runner_settings *device)
{
    if (s->count && s->seconds)
        return REFUSE("--count and --seconds both end the sweep: give one of them");
    if (s->count > MOST_CASES)
        return REFUSE("--count must be at most %d", MOST_CASES);
    if (s->list && (s->seconds || s->build_only || s->json))
        return REFUSE("--list runs nothing, so it takes no --seconds, --build-only or --json");
    if (s->build_only && (!device->cache_folder || s->json))
        return REFUSE("--build-only needs --cache to keep the kernels in, and has no --json to print");
    if (device->path == FAR_PATH_HOPPER)
        return REFUSE("--path hopper refuses most cases of a sweep; without --path, it takes those that it can");
    return DONE;
}

outcome sweep_run(const sweep_settings *settings, runner *on)
{
    TRY(check_settings(settings, &on->settings));
    TRY(runner_open(on));
    on->checks_few_rows = true;
    sweep self = {settings,
                  on,
                  bounds_for(settings, on),
                  {on, &self.bounds},
                  .rankings = {[PROMISED] = {"Long prompts"}, [UNPROMISED] = {"Other calls"}, [HOST] = {"Host time"}}};
    const bool has_table = !settings->list && !settings->build_only && !settings->json;
    if (has_table)
        printf("Device: %s (%s)\n\n%4s  %-8s%10s%9s%9s%9s%9s  %s\n", on->device.name, on->device.platform, "case",
               "path", "ms", "/ limit", "host us", "/ limit", "error", "options");

    const sweep_part part = settings->part.count ? settings->part : (sweep_part){1, 1};
    const int64_t count = settings->seconds ? MOST_CASES : settings->count ? settings->count : DEFAULT_COUNT;
    const double deadline = settings->seconds ? wall_clock_ms() + 1e3 * (double)settings->seconds : HUGE_VAL;
    for (int64_t index = part.index - 1; index < count && wall_clock_ms() < deadline; index += part.count) {
        sweep_result result = {index, sweep_case(settings->seed, index, &self.bounds)};
        if (run_case(&self, &result) != DONE) {
            notify("case %" PRId64 " failed: farattn bench %s", index, result.options.text);
            self.failures++;
            if (clFinish(on->queue) != CL_SUCCESS)
                return FAIL("the device is lost, so the sweep ends here");
        }
    }
    if (has_table)
        print_summary(&self);
    return self.failures ? FAIL("%" PRId64 " of the cases failed", self.failures) : DONE;
}
