#include "progress.h"

#include <math.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR = 10, BAR_COLUMNS = BAR + 8, USUAL_COLUMNS = 80 };

static bool is_drawn;

void progress_show(double done, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    done = fmin(done, 1);
    if (!isatty(STDERR_FILENO)) {
        fprintf(stderr, "%3.0f%% %s\n", 100 * done, text);
        return;
    }
    /* A line that wrapped could not be redrawn. */
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    const int columns = size.ws_col > BAR_COLUMNS ? size.ws_col : USUAL_COLUMNS;
    progress_clear();
    fprintf(stderr, "[%-*.*s] %3.0f%% %.*s", BAR, (int)(done * BAR), "##########", 100 * done,
            columns - BAR_COLUMNS - 1, text);
    is_drawn = true;
}

void progress_clear(void)
{
    if (is_drawn)
        fputs("\r\033[K", stderr);
    is_drawn = false;
}
