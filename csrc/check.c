/* Check that a tape's code stays within its rows, indices and values. The layouts are those that
 * ops/ describes. Each count is bounded before it is multiplied, so nothing here overflows. */
#include <stddef.h>

#include "rtsim.h"

#define REQUIRE(condition, fault) \
    do {                          \
        if (!(condition))         \
            return fault;         \
    } while (0)

typedef const char *fault;

#define LIST_ARITY(name, arity) arity,
static const int ARITIES[] = {RT_EACH_FUNCTION(LIST_ARITY)};

/* What is left of the tape's arrays from an instruction's place on. */
typedef struct {
    const int32_t *extra; /* the indices after the rows read */
    int64_t indices, reals;
} room;

static int within(int64_t value, int64_t low, int64_t high)
{
    return low <= value && value <= high;
}

static int all_below(const int32_t *indices, int64_t count, int64_t limit)
{
    for (int64_t i = 0; i < count; i++)
        if (!within(indices[i], 0, limit - 1))
            return 0;
    return 1;
}

static fault check_panels(const rt_instruction *now, const rt_target *target, room left)
{
    int64_t rows = 0, i = 0;
    for (; i < left.indices && left.extra[i]; i++) {
        REQUIRE(within(left.extra[i], 1, target->panel_rows), "a panel has a wrong height");
        rows += left.extra[i];
    }
    REQUIRE(i < left.indices && rows == now->writes, "the panels do not add up");
    REQUIRE(rows * (now->reads + 1) <= left.reals, "weights lie outside the values");
    return NULL;
}

static fault check_terms(const rt_instruction *now, const rt_target *target, room left)
{
    const int64_t letters = now->parameter, group = target->group;
    const int64_t groups = (now->writes + group - 1) / group;
    REQUIRE(letters >= 1 && now->reads >= 1 && letters * (1 + groups) <= left.indices / 2,
            "the counts of terms lie outside the indices");
    const int32_t *counts = left.extra + 2 * letters;
    for (int64_t letter = 0; letter < letters; letter++) {
        int64_t reads = left.extra[2 * letter], reals = left.extra[2 * letter + 1];
        REQUIRE(reads >= 0 && reals >= 0, "terms have a negative offset");
        for (int64_t g = 0; g < groups; g++, counts += 2) {
            REQUIRE(counts[0] >= 0 && counts[1] >= 0, "terms have a negative count");
            reads += group * (counts[0] + 2 * (int64_t)counts[1]);
            reals += group * (1 + (int64_t)counts[0] + counts[1]);
            REQUIRE(reads <= now->reads && reals <= left.reals, "terms lie outside the tape");
        }
    }
    return NULL;
}

static fault check_update(const rt_instruction *now, const rt_target *target, room left)
{
    for (int64_t i = 1; i <= now->reads; i++)
        REQUIRE(left.extra[-i] % target->lanes == 0, "an operand does not begin a row");
    int64_t reads = 0, reals = 0, at = 0;
    for (int64_t rest = now->writes, width; rest > 0; rest -= width) {
        width = rest >= target->group ? target->group : 1;
        REQUIRE(at + 2 <= left.indices && within(left.extra[at], 0, left.indices - at - 2),
                "the counts of terms lie outside the indices");
        const int64_t products = left.extra[at++];
        for (int64_t i = 0; i <= products; i++, at++) {
            REQUIRE(left.extra[at] >= 0, "terms have a negative count");
            reads += width * (left.extra[at] + (int64_t)(i ? 2 : 0));
            reals += width * left.extra[at];
            REQUIRE(reads <= now->reads && reals <= left.reals, "terms lie outside the tape");
        }
    }
    return NULL;
}

static fault check_outer(const rt_tape *tape, const rt_instruction *now, const rt_target *target,
                         room left)
{
    const int32_t *from = left.extra - now->reads;
    int64_t rows = tape->rows - from[-1];
    int64_t lines = now->reads - now->parameter, length = now->parameter;
    if (now->operation == RT_ACCUMULATE) {
        lines = now->reads, length = target->lanes;
    } else if (now->operation == RT_ACROSS_OUTER) {
        length *= target->lanes;
        rows -= 1 + length + lines;
    }
    REQUIRE(now->writes == 1 && lines > 0 && length > 0 && length % target->width == 0,
            "an outer product lacks a factor");
    REQUIRE(rows > 0 && lines <= rows * target->lanes * target->real_bytes / 8 / length,
            "sums lie outside the rows");
    return NULL;
}

static fault check_operands(const rt_tape *tape, const rt_instruction *now,
                            const rt_target *target, room left)
{
    const int64_t n = now->writes, parameter = now->parameter;
    int64_t reads = 2 * n, reals = 0;
    switch ((rt_operation)now->operation) {
    case RT_AFFINE: return check_panels(now, target, left);
    case RT_POLYNOMIAL: return check_terms(now, target, left);
    case RT_OUTER:
    case RT_ACCUMULATE:
    case RT_ACROSS_OUTER: return check_outer(tape, now, target, left);
    case RT_SERIES_UPDATE:
        REQUIRE(n == tape->states && parameter + n <= tape->rows,
                "an update does not fit the rows");
        return check_update(now, target, left);
    case RT_TWO_LAYERS:
        REQUIRE(!target->forward && n <= target->panel_rows - 2,
                "two layers do not fit the registers");
        reads = now->reads, reals = n + parameter * (1 + reads + n);
        break;
    case RT_MAP:
        REQUIRE(parameter < RT_FUNCTIONS, "a function is unknown");
        reads = n * ARITIES[parameter];
        break;
    case RT_TABLE:
        REQUIRE(parameter >= 1 && now->values % 8 == 0, "a table is empty or out of line");
        reads = n;
        reals = parameter * (3 + RT_PIECE_TERMS) * (8 / target->real_bytes);
        break;
    case RT_SLOPE:
        REQUIRE(parameter >= 1, "a slope has no coefficients");
        reals = parameter;
        break;
    case RT_SELECT:
        REQUIRE(now->reads > n && (now->reads - 1) % n == 0, "a selection has uneven options");
        reads = now->reads;
        break;
    case RT_MULTIPLY_ADD:
    case RT_SERIES_COMPOSE: reads = 3 * n; break;
    case RT_SERIES_QUADRATIC: reads = n, reals = 3; break;
    case RT_ACROSS_AFFINE:
        REQUIRE(now->reads < left.reals / (n * target->lanes), "weights lie outside the values");
        reads = now->reads;
        break;
    case RT_ACROSS_GATHER: reads = n * target->lanes; break;
    default: break;
    }
    if (within(now->operation, RT_SERIES_PRODUCT, RT_SERIES_COMPOSE))
        REQUIRE(parameter + n <= tape->rows, "carried sums lie outside the rows");
    REQUIRE(now->reads == reads, "an operation has a wrong number of operands");
    REQUIRE(reals <= left.reals, "coefficients lie outside the values");
    return NULL;
}

static fault check_instruction(const rt_tape *tape, const rt_instruction *now,
                               const rt_target *target)
{
    const int64_t rows = tape->rows - tape->slide;
    REQUIRE(within(now->operation, 0, target->forward ? RT_ACROSS_OUTER : RT_TWO_LAYERS)
                && (target->integrate || !within(now->operation, RT_SCALE, RT_SERIES_UPDATE)),
            "an operation is unknown to this target");
    REQUIRE(within(now->parameter, 0, INT32_MAX), "a parameter is out of range");
    REQUIRE(within(now->indices, 0, tape->index_count) && within(now->writes, 1, INT32_MAX)
                && within(now->reads, 0, INT32_MAX)
                && now->writes + now->reads <= tape->index_count - now->indices,
            "operands lie outside the indices");
    REQUIRE(within(now->values, 0, tape->value_bytes) && now->values % target->real_bytes == 0,
            "values lie outside the tape, or out of line");

    const int32_t *to = tape->indices + now->indices, *from = to + now->writes;
    const int64_t places = now->operation >= RT_SERIES_UPDATE ? rows * target->lanes : rows;
    REQUIRE(all_below(to, now->writes, rows), "a result lies outside the rows");
    REQUIRE(all_below(from, now->reads, places), "an operand lies outside the rows");
    room left = {from + now->reads, tape->index_count - now->indices - now->writes - now->reads,
                 (tape->value_bytes - now->values) / target->real_bytes};
    return check_operands(tape, now, target, left);
}

const char *rt_check_tape(const rt_tape *tape, const rt_target *target)
{
    const int64_t rows = tape->rows;
    REQUIRE(within(rows, 0, INT32_MAX) && within(tape->slide, 0, rows), "it has too many rows");
    REQUIRE(within(tape->states, 0, rows) && within(tape->inputs, 0, rows - tape->states)
                && within(tape->constants, 0, rows - tape->states - tape->inputs),
            "its arguments lie outside the rows");
    REQUIRE(tape->constants <= tape->value_bytes / target->real_bytes,
            "its constants lie outside the values");
    REQUIRE(within(tape->outputs, 1, tape->index_count)
                && all_below(tape->indices, tape->outputs, rows - tape->slide),
            "its outputs lie outside the rows");
    REQUIRE(within(tape->angles, 0, tape->outputs), "it has more angles than outputs");
    for (int64_t i = 0; i < tape->length; i++) {
        fault found = check_instruction(tape, tape->code + i, target);
        if (found)
            return found;
    }
    return NULL;
}
