#include "shim_ledger.h"

#include <stdatomic.h>

/* Counters that ordered their threads would hide the library's races from ThreadSanitizer. */
#define ADD(counter, amount) atomic_fetch_add_explicit(&(counter), amount, memory_order_relaxed)
#define SET(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)

static shim_fault faults[SHIM_CALLS];
static shim_oracle *consulted;
static cl_context reusing_context;
static cl_int event_error;
static shim_fact pretence;
static atomic_int counts[SHIM_CALLS], held[SHIM_OBJECTS];
static _Atomic uint64_t device_bytes, largest_buffer;
static _Atomic(cl_command_queue) copy_queue;

void shim_inject(shim_fault fault)
{
    fault.after += counts[fault.call];
    faults[fault.call] = fault;
}

void shim_consult(shim_oracle *oracle) { consulted = oracle; }
void shim_reuse_programs(cl_context context) { reusing_context = context; }
bool shim_reuses_programs(cl_context context) { return context == reusing_context; }

void shim_fail_events(cl_int error) { event_error = error; }
cl_int shim_event_error(void) { return event_error; }
void shim_pretend(shim_fact fact) { pretence = fact; }
shim_fact shim_pretence(void) { return pretence; }

int shim_count(shim_call call) { return counts[call]; }
int shim_held(shim_object object) { return held[object]; }
shim_memory shim_allocated(void) { return (shim_memory){device_bytes, largest_buffer}; }
cl_command_queue shim_copy_queue(void) { return copy_queue; }

void shim_reset(void)
{
    device_bytes = largest_buffer = 0;
    copy_queue = NULL;
    consulted = NULL;
    reusing_context = NULL;
    event_error = CL_SUCCESS;
    pretence = (shim_fact){0};
    for (int call = 0; call < SHIM_CALLS; call++) {
        faults[call] = (shim_fault){0};
        counts[call] = 0;
    }
}

cl_int shim_intercept(shim_call call, const char *function)
{
    const int into_fault = ADD(counts[call], 1) - faults[call].after;
    if (into_fault >= 0 && into_fault < faults[call].times)
        return faults[call].error;
    return consulted ? consulted(call, function) : CL_SUCCESS;
}

void shim_hold(shim_object object, int change) { ADD(held[object], change); }

void *shim_made(shim_object object, void *made)
{
    shim_hold(object, made != NULL);
    return made;
}

void shim_note_buffer(size_t bytes, bool on_host)
{
    ADD(device_bytes, on_host ? 0 : bytes);
    if (bytes > atomic_load_explicit(&largest_buffer, memory_order_relaxed))
        SET(largest_buffer, bytes);
}

void shim_note_copy(cl_command_queue queue) { SET(copy_queue, queue); }
