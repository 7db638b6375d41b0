/* The options of ReRoPE. `run` and `bench` share them. */
#ifndef REROPE_OPTIONS_H
#define REROPE_OPTIONS_H

#include "sparse_options.h"

#include <farattn/rope.h>

/* Its settings are a far_rerope. */
extern const option_spec rerope_options[];

/* Points `attention` at the settings if they ask for ReRoPE. Refuses them if they would have no effect, or come with a
 * sparse pattern. */
outcome rerope_options_apply(const far_rerope *settings, const sparse_settings *sparse, far_attention *attention);

#endif
