#include "trials.h"

#include "random.h"
#include "suite.h"

#include <execinfo.h>
#include <stdio.h>

enum { MAX_TARGETS = 1 << 16, MAX_RESULTS = 256, MAX_FRAMES = 64 };

/* A GPU that other processes share takes milliseconds for each wait, so there a scene fails only a spread of calls. */
enum { GPU_TARGETS = 48 };

typedef enum manner {
    ONE_LACK,        /* of memory, in that call */
    LASTING_LACK,    /* and in all after it, which shows what the handling of a failure takes for granted */
    ONE_REFUSAL,     /* of a launch, for which the ladder steps down */
    LASTING_REFUSAL, /* of all launches and builds from there on, which leaves it no rung */
    MANNERS,
} manner;

/* A call of the clean run. */
typedef struct target {
    shim_call call;
    int index; /* among those of its kind */
    const char *function;
    uint64_t stack;
} target;

typedef struct campaign {
    cl_command_queue queue;
    far_call with_events;
    cl_event ready, done;
    target targets[MAX_TARGETS];
    int target_count;
    uint64_t results[MAX_RESULTS];
    int result_count;

    int aim; /* the trial's target, or -1 in the clean run */
    manner manner;
    bool lack_had_sequel; /* whether any call followed the target's ONE_LACK */
    int failures;

    /* Of one trial. */
    bool is_under_way;
    size_t resources;
    references held;
    int counts[SHIM_CALLS];
    bool is_striking, has_struck;
} campaign;

test_trial trial;
static campaign *now;

static uint64_t own_stack(void)
{
    void *frames[MAX_FRAMES];
    return fingerprint(0, frames, (size_t)backtrace(frames, MAX_FRAMES) * sizeof *frames);
}

static bool takes_all_targets(void) { return settings.thorough || rig.info.type == CL_DEVICE_TYPE_CPU; }

/* Queries and kernel arguments come by the thousand and change nothing, so each fails once for each call stack. On a
 * GPU, a text that cannot grow would make the trial compile a kernel that is on the disk. */
static bool is_spared(target candidate)
{
    if (!takes_all_targets() && strcmp(candidate.function, "realloc") == 0)
        return true;
    if (settings.thorough || (candidate.call != SHIM_QUERY && candidate.call != SHIM_ARGUMENT))
        return false;
    for (int i = 0; i < now->target_count; i++)
        if (now->targets[i].stack == candidate.stack)
            return true;
    return false;
}

static cl_int take_note(shim_call call, const char *function)
{
    const target candidate = {call, now->counts[call]++, function, own_stack()};
    if (!is_spared(candidate) && now->target_count < MAX_TARGETS)
        now->targets[now->target_count++] = candidate;
    return CL_SUCCESS;
}

static bool is_refusal(manner way) { return way == ONE_REFUSAL || way == LASTING_REFUSAL; }

static bool fails_in_the_wake(shim_call call)
{
    if (now->manner == LASTING_LACK)
        return call != SHIM_UNMAP; /* which, like a release, is the only way to give something back */
    return now->manner == LASTING_REFUSAL && (call == SHIM_LAUNCH || call == SHIM_BUILD);
}

static cl_int strike(shim_call call, const char *function)
{
    (void)function;
    const cl_int error = is_refusal(now->manner) ? CL_OUT_OF_RESOURCES : CL_OUT_OF_HOST_MEMORY;
    if (now->is_striking) {
        now->lack_had_sequel = true;
        return fails_in_the_wake(call) ? error : CL_SUCCESS;
    }
    const target *aim = &now->targets[now->aim];
    now->is_striking = call == aim->call && now->counts[call]++ == aim->index;
    return now->is_striking ? error : CL_SUCCESS;
}

void begin_attempt(void)
{
    far_set_message("%s", "");
    shim_consult(now->aim < 0 ? take_note : now->has_struck ? NULL : strike);
}

/* A lack of memory may also use up a ladder, and CLBlast loses some codes. */
static bool fits_fault(far_status status)
{
    const char *message = far_error_message();
    if (is_refusal(now->manner) || strstr(message, "the device refused"))
        return status == FAR_UNSUPPORTED || status == FAR_DEVICE_ERROR;
    return status == FAR_OUT_OF_MEMORY || (status == FAR_DEVICE_ERROR && strstr(message, "CLBlast"));
}

static void expect_fitting_failure(far_status status, bool met_fault)
{
    if (!met_fault || !fits_fault(status) || !*far_error_message() || now->done)
        ck_abort_msg("a call that met %s fault gave \"%s\"%s: %s", met_fault ? "the" : "no", far_status_name(status),
                     now->done ? " and an event" : "", far_error_message());
}

bool end_attempt(far_status status)
{
    shim_consult(NULL);
    const bool met_fault = now->is_striking;
    now->has_struck |= met_fault;
    now->is_striking = false;
    if (status == FAR_OK) {
        if (now->done)
            clReleaseEvent(now->done);
        now->done = NULL;
        return false;
    }
    expect_fitting_failure(status, met_fault);
    now->failures++;
    trial.was_refused = status == FAR_UNSUPPORTED;
    if (trial.was_refused)
        clFinish(now->queue);
    return true;
}

bool is_new_result(const test_array *const *arrays)
{
    expect_ok(far_finish(trial.context));
    uint64_t result = 0;
    for (; *arrays; arrays++)
        result = (*arrays)->name ? array_fingerprint(result, *arrays) : result;
    for (int i = 0; i < now->result_count; i++)
        if (now->results[i] == result)
            return false;
    if (now->result_count < MAX_RESULTS)
        now->results[now->result_count++] = result;
    return true;
}

references count_references(void)
{
    references count;
    for (shim_object object = 0; object < SHIM_OBJECTS; object++)
        count.to[object] = shim_held(object);
    return count;
}

void expect_references(references before)
{
    static const char *const names[SHIM_OBJECTS] = {"contexts", "queues",   "programs", "kernels",
                                                    "buffers",  "mappings", "events",   "host blocks"};
    for (shim_object object = 0; object < SHIM_OBJECTS; object++) {
        const int change = shim_held(object) - before.to[object];
        if (change)
            ck_abort_msg("the references to %s changed by %d", names[object], change);
    }
}

/* With a log, the library also asks for the compiler's output. */
static void ignore_message(void *user, far_log_level level, const char *message)
{
    (void)user, (void)level, (void)message;
}

static void open_trial(void)
{
    now->is_under_way = true;
    now->has_struck = false;
    now->resources = deferred_count();
    memset(now->counts, 0, sizeof now->counts);
    now->held = count_references();
    trial.context =
        fresh_context((far_context_options){now->queue, .cache_folder = rig.kernel_cache, .log = ignore_message}, NULL);
}

static void close_trial(void)
{
    clFinish(now->queue);
    release_down_to(now->resources);
    expect_references(now->held);
    now->is_under_way = false;
}

/* A failed assertion leaves its test at once, so only the clean-up can say which trial it was in. */
static void name_unfinished_trial(void *resource)
{
    static const char *const manners[MANNERS] = {"lacked memory", "and all after it lacked memory", "was refused",
                                                 "and all builds and launches after it were refused"};
    const campaign *self = resource;
    if (!self->is_under_way || self->aim < 0)
        return;
    const target *aim = &self->targets[self->aim];
    printf("A test failed when call %d of %d, to %s, %s\n", self->aim + 1, self->target_count, aim->function,
           manners[self->manner]);
}

bool begin_trials(queue_order order)
{
    now = test_memory(1, sizeof *now);
    now->queue = order == IN_ORDER ? rig.queue : own_queue(order);
    if (!now->queue)
        return false;
    now->ready = user_event();
    expect_cl(clSetUserEventStatus(now->ready, CL_COMPLETE));
    now->with_events = (far_call){&now->ready, 1, &now->done};
    now->aim = -1;
    trial.call = order == IN_ORDER ? NULL : &now->with_events;
    defer(name_unfinished_trial, now);
    shim_reuse_programs(rig.opencl);
    open_trial();
    return true;
}

static bool suits_target(manner way)
{
    const shim_call call = now->targets[now->aim].call;
    if (way == LASTING_LACK)
        return now->lack_had_sequel;
    return call == SHIM_LAUNCH || (call == SHIM_BUILD && way == LASTING_REFUSAL);
}

static bool take_aim(void)
{
    while (now->aim >= 0 && ++now->manner < MANNERS)
        if (suits_target(now->manner))
            return true;
    now->aim += takes_all_targets() || now->aim < 0 ? 1 : 1 + now->target_count / GPU_TARGETS;
    now->manner = ONE_LACK;
    now->lack_had_sequel = false;
    return now->aim < now->target_count;
}

bool next_trial(void)
{
    close_trial();
    if (take_aim()) {
        open_trial();
        return true;
    }
    ck_assert_int_lt(now->target_count, MAX_TARGETS);
    ck_assert_msg(now->failures > 0, "no call of the scene ever failed");
    return false;
}
