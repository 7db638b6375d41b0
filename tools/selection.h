/* The workloads that a command line names or describes. `bench` and `tune` share these options, and the cases of a
 * sweep are written in them. */
#ifndef SELECTION_H
#define SELECTION_H

#include "workload.h"

typedef struct selection {
    far_type type;
    far_optional_int seed;
    kv_format format;
    bool ragged, batch_invariant;
    bool changes_call; /* by any of these three */
    bool unfused;      /* for the command's own options to set */
    bool is_custom;
    workload custom;
    tensor_file mask;
    far_rerope rerope;
    sparse_settings sparse;
    char **names; /* ends with NULL */
    runner_settings *device;
} selection;

/* Starts from a zeroed selection. `own` are the command's other options: a list that ends without a title. Free the
 * selection whatever the outcome, and do not move it until then. */
outcome selection_parse(selection *self, const command *of, const option_group *own, runner_settings *device, int argc,
                        char **argv);

/* Refuses what contradicts itself, and reads the files. */
outcome selection_load(selection *self);
void selection_free(selection *self);

/* How many workloads are named or described, which may be none, and each of them with the choices applied. */
int selection_count(const selection *self);
workload selection_at(const selection *self, int index);

/* For a workload that the user has not named: applies the choices, and says whether it suits them and the device. */
bool selection_admits(const selection *self, const workload *listed, const runner *on, workload *entry);

/* If not, it says that the workload is skipped. */
bool workload_fits_memory(const workload *entry, const runner *on);

#endif
