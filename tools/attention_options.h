/* The options that say which keys a query sees and how they score. `run` and `bench` share them. */
#ifndef ATTENTION_OPTIONS_H
#define ATTENTION_OPTIONS_H

#include "options.h"
#include "tensor_file.h"

#include <farattn/attention.h>

enum { USUAL_MAX_BIAS = 8 }; /* of ALiBi */

/* Their settings are a far_attention, and a tensor_file. */
extern const option_spec attention_options[], mask_options[];

/* Refuses options of which one would cancel another. */
outcome attention_options_agree(const far_attention *attention);

#endif
