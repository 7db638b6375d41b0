/* Progress on stderr: one line that is redrawn on a terminal, and elsewhere a line for each step. */
#ifndef PROGRESS_H
#define PROGRESS_H

/* `done` runs from 0 to 1. */
__attribute__((format(printf, 2, 3))) void progress_show(double done, const char *format, ...);

/* Makes room for other output. */
void progress_clear(void);

#endif
