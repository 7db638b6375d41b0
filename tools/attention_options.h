/* The options that say which keys a query sees and how they score. `run` and `bench` share them. */
#ifndef ATTENTION_OPTIONS_H
#define ATTENTION_OPTIONS_H

#include "options.h"

#include <farattn/attention.h>

/* Its settings are a far_attention. */
extern const option_spec attention_options[];

/* Refuses options of which one would cancel another. */
outcome attention_options_agree(const far_attention *attention);

#endif
