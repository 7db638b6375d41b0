#include "runtime/retarget.h"

#include "runtime/numbers.h"

#include <string.h>

static const struct {
    const char *from, *to;
} edits[] = {
    {".target sm_90", ".target sm_90a"},
    {".reqntid", ".minnctapersm 1\n.reqntid"}, /* fixes the register budget, without which setmaxnreg is ignored */
    {"//@sm_90a ", ""},                        /* SM_90A() in cl/path/hopper/ptx.cl */
    {"exit; //@sm_90", ""},                    /* skip_first_build() there */
};

void far_retarget_sm_90a(const char *ptx, far_text *edited)
{
    const char *copied = ptx;
    for (const char *at = ptx; *at; at++)
        for (size_t i = 0; i < FAR_COUNT(edits); i++)
            if (at >= copied && *at == *edits[i].from && strncmp(at, edits[i].from, strlen(edits[i].from)) == 0) {
                far_text_print(edited, "%.*s%s", (int)(at - copied), copied, edits[i].to);
                copied = at + strlen(edits[i].from);
            }
    far_text_print(edited, "%s", copied);
}
