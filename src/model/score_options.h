/* The options of far_attention by name, for caches that must refuse some. A new option needs a row in the table. */
#ifndef FAR_MODEL_SCORE_OPTIONS_H
#define FAR_MODEL_SCORE_OPTIONS_H

#include <farattn/attention.h>

typedef enum far_option_trait {
    FAR_ANY_OPTION = 0, /* but `causal` */
    FAR_BY_KEY_INDEX = 1,
    FAR_NEEDS_ALL_KEYS = 2, /* cannot be honoured where a head's keys come in stages */
} far_option_trait;

/* The name of an option with that trait which is set, or NULL. */
const char *far_first_option(const far_attention *attention, far_option_trait trait);

#endif
