/* The enclosures for one instruction set. setup.py builds this file for each, named by RT_TARGET. */
#define RT_DOUBLE 1

#include "affine.h"
#include "expansion.h"
#include "zonotopes.h"

const rt_enclosures RT_TARGET = {enclose, bound, expect, carry};
