/* How much one step may differ from the one before. */
#pragma once

#define SAFETY 0.9
#define MOST_SHRINKING 0.2
#define MOST_GROWTH 10.0
