/* The options that send the user's own shape through another call than far_attend(). */
#ifndef METHOD_OPTIONS_H
#define METHOD_OPTIONS_H

#include "workload.h"

/* Its settings are a workload. */
extern const option_spec method_options[];

/* Refuses what the call would ignore, or the check of its result cannot follow. */
outcome method_options_agree(const workload *entry);

#endif
