#pragma once

#include "../rtsim.h"

/* A user's activation, as the pieces of rtsim/_graph/pieces.py; the parameter counts them.
 * The values are float64: each piece's left end, then (centre, scale, coefficients) for each. */
static double look_up(const double *left_ends, int64_t pieces, double x)
{
    int64_t low = 0, high = pieces;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        if (x >= left_ends[middle])
            low = middle;
        else
            high = middle;
    }
    const double *piece = left_ends + pieces + low * (2 + RT_PIECE_TERMS), *terms = piece + 2;
    if (piece[1] == 0)
        return x == x ? terms[0] : x;
    double offset = (x - piece[0]) * piece[1], sum = 0;
    for (int k = RT_PIECE_TERMS - 1; k >= 0; k--)
        sum = sum * offset + terms[k];
    return sum;
}
