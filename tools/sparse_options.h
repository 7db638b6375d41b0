/* The options that give heads sparse patterns, and the files that they name. `run` and `bench` share them. */
#ifndef SPARSE_OPTIONS_H
#define SPARSE_OPTIONS_H

#include "list_file.h"
#include "options.h"

#include <farattn/patterns.h>

typedef struct sparse_settings {
    bool given; /* for the option group to set */

    bool estimates_lines;
    far_pattern_kind dilation;
    far_pattern pattern; /* its kind is set on loading */
    list_file columns, offsets, blocks;
    const char *pattern_file;
    far_optional_int layer, starting_layer;
    far_optional_real budget_ratio;

    far_pattern *layer_patterns;
    far_sparse sparse;
} sparse_settings;

/* Its settings are a sparse_settings. */
extern const option_spec sparse_options[];

/* Refuses options that contradict each other or the attention's, and those that would have no effect. */
outcome sparse_options_agree(const sparse_settings *self, const far_attention *attention);

/* Reads the files for queries shaped as `q`, and if any option was given, makes `attention` sparse, with its lists
 * described. Free the settings whatever the outcome, and do not move them until then. */
outcome sparse_settings_load(sparse_settings *self, const far_tensor *q, far_attention *attention);
void sparse_settings_free(sparse_settings *self);

/* Fills the lists, once a job has allocated them. */
outcome sparse_settings_upload(const sparse_settings *self, far_context *context, const far_sparse *allocated);

#endif
