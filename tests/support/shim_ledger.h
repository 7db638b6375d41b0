/* What the shim's stand-ins report to. */
#ifndef TESTS_SHIM_LEDGER_H
#define TESTS_SHIM_LEDGER_H

#include "shim.h"

/* Counts the call, and gives its injected error if it has one. */
cl_int shim_intercept(shim_call call, const char *function);

void shim_hold(shim_object object, int change);

/* Counts the object unless it is NULL, and returns it. */
void *shim_made(shim_object object, void *made);

/* Is neither counted nor refused. */
void *shim_own_memory(size_t size);

void shim_note_buffer(size_t bytes, bool on_host);
void shim_note_copy(cl_command_queue queue);
bool shim_reuses_programs(cl_context context);
cl_int shim_event_error(void);
shim_fact shim_pretence(void);

#endif
