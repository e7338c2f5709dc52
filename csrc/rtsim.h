/* The interface of the kernels. A tape must pass rt_check_tape. The sizes of a job's arrays, and
 * the letters in its input, are the caller's to check. */
#pragma once

#include <stdint.h>

#include "function_list.h"

typedef enum {
    RT_AFFINE,
    RT_MAP,
    RT_TABLE,
    RT_ADD,
    RT_SUBTRACT,
    RT_MULTIPLY,
    RT_MULTIPLY_ADD,
    RT_SLOPE,
    RT_SELECT,
    RT_POLYNOMIAL,
    RT_TWO_LAYERS, /* only in wide tiles */
    /* Only narrow tiles have the rest, and only integrators those of series. */
    RT_OUTER,
    RT_ACCUMULATE,
    RT_SCALE,
    RT_SERIES_PRODUCT,
    RT_SERIES_QUADRATIC,
    RT_SERIES_COMPOSE,
    RT_SERIES_UPDATE,
    RT_ACROSS_AFFINE,
    RT_ACROSS_GATHER,
    RT_ACROSS_OUTER,
} rt_operation;

/* The parameter of an RT_MAP. */
#define RT_NUMBER_FUNCTION(name, arity) RT_FUNCTION_##name,
typedef enum { RT_EACH_FUNCTION(RT_NUMBER_FUNCTION) RT_FUNCTIONS } rt_function;

/* Its indices list the rows written, then the rows read, then anything else. */
typedef struct {
    int64_t operation, writes, reads, parameter;
    int64_t indices; /* offset into the tape's indices */
    int64_t values;  /* offset into the tape's values, in bytes */
} rt_instruction;

/* Straight-line code over rows, each row holding one number for every lane of a tile.
 * The first rows hold the states, then the inputs, then the constants; code never writes them.
 * The indices begin with the rows of the outputs, and the values with the constants. */
typedef struct {
    const rt_instruction *code;
    const int32_t *indices;
    const char *values;
    int64_t length, rows, states, inputs, constants, outputs;
    int64_t cost; /* row operations in one run, roughly */
    int64_t index_count, value_bytes;
    int64_t angles; /* the last outputs, which are guards of periodic functions */
    int64_t slide;  /* how many rows further down an integrator may run it */
} rt_tape;

#define RT_PIECE_TERMS 21 /* in each piece of an RT_TABLE */
#define RT_STAGE_ROWS 25  /* for each state, in the field of a Runge-Kutta method */
#define RT_RADAU_PAIRS 2  /* of stages */

/* A driver calls `poll` every few hundredths of a second with the share of its call that is
 * done, and gives up if the answer is not zero. */
typedef struct {
    int (*poll)(void *context, double done);
    void *context;
} rt_watch;

typedef enum { RT_DONE, RT_CANCELLED, RT_NO_MEMORY } rt_outcome;

/* A member's own numbers, which follow the channels of its input wherever a tape reads that. */
typedef struct {
    const double *values;
    int64_t count, stride;
} rt_constants;

/* Strides count elements from one member to the next; 0 shares an array between members. */
typedef struct {
    const rt_tape *transition; /* (x, u) to (mean, std); with noises, (x, u, noise) to the next x */
    const rt_tape *readout;    /* x or (x, u) to y, or NULL */
    int64_t noises;
    uint64_t seed;
    int64_t first_step, steps;
    int64_t block; /* members that advance together */

    const double *start;
    const double *start_std; /* or NULL */
    int64_t start_stride;

    const double *input;       /* a row per step; the last one holds */
    const double *input_width; /* or NULL; adds width * uniform(0, 1) at every step */
    int64_t input_rows, input_stride;
    rt_constants constants; /* only `sample` takes any */

    void *paths; /* the first `path_columns` of (x, y) for the first `kept` members */
    int64_t kept, path_columns, member_stride, step_stride, column_stride;
} rt_sample_job;

/* Each step has a record: the count, then the means of (x, y, |x|^2), then their sums of
 * squared deviations, then their greatest absolute values. */
typedef struct {
    double *records;        /* or NULL */
    int64_t undefined_stds; /* members lost to a standard deviation of NaN */
} rt_moments;

/* A population that is resampled at every step, by the growth of (floor + |x|^2)^power. */
typedef struct {
    int64_t members;
    int power; /* 1 or 2 */
    double floor;
    double least_radius, most_radius; /* a state outside them is scaled back */
    int64_t free_steps;               /* at first, all members that are alive count alike */
} rt_clone_job;

/* Subset simulation: chains of paths, whose noise is perturbed while their score stays high. */
typedef struct {
    const double *gains;   /* steps x read-outs, positive; a step scores gain times read-out */
    int64_t chains, moves; /* `chains` is a multiple of the lanes */
    double least_probability;
    double coldest; /* above 1 for tempered paths, and else 0 */
} rt_split_job;

/* The probability is reached * hits / (chains * moves). Of tempered paths, that is the probability
 * of the event and a coldness above 1. */
typedef struct {
    double reached;
    int64_t hits, undefined;
} rt_split_result;

/* What one step of a particle filter found. It stays zero once every particle is lost. */
typedef struct {
    double log_weight; /* the particles' mean, without the density's constant */
    double variance;   /* what the step adds to that of the log likelihood */
    double effective;  /* number of particles */
    double lost;       /* to a state or an output that is not finite */
} rt_filter_report;

typedef struct {
    int64_t particles;
    const double *measured;   /* a row for each state of the path; NaN is missing */
    const double *precisions; /* one over each sensor's standard deviation */
    rt_filter_report *reports;
    double *moments; /* for each row, the means of (x, y) and then their variances */
} rt_filter_job;

typedef enum { RT_DOPRI5, RT_VERN8, RT_TAYLOR, RT_RADAU } rt_method;
typedef enum {
    RT_OK,
    RT_MAX_STEPS,
    RT_STEP_UNDERFLOW,
    RT_NON_FINITE,
    RT_STOPPED,
    RT_HANDED_OVER, /* from an explicit method to Radau, or back */
} rt_status;

/* What has become of a member. One that is handed over has its state in its next output. */
typedef struct {
    int64_t status, steps, outputs;
    double reached, elapsed; /* until it is done, the start of its segment and the time since */
    double drift;
    double decay_rate, stiff_step; /* of a mode that held an explicit method back, or 0 */
} rt_report;

typedef struct {
    /* From (x, u, thresholds) to the stops' scores, the kinks' boundaries, and then any guards.
     * rtsim/_graph/branches.py describes the thresholds; the field takes the first of them too. */
    const rt_tape *tape;
    int64_t stops, kinks; /* no stops with `across` */
    int has_jumps;
    int gives_up; /* a member whose locks keep failing ends with RT_MAX_STEPS */
    const double *levels; /* a member stops once a score exceeds its level */
    int64_t level_stride;
    double *stop_state; /* members x states; only written for those that stop */
} rt_events;

typedef void (*rt_zgetrf)(int *, int *, void *, int *, int *, int *);
typedef void (*rt_zgetrs)(char *, int *, int *, void *, int *, int *, void *, int *, int *);
typedef struct {
    rt_zgetrf zgetrf;
    rt_zgetrs zgetrs;
} rt_lapack;

typedef struct {
    int method;
    const rt_tape *field;    /* (x, u, any thresholds) to x', then any guards */
    int across;              /* the tapes lay one member's components across the lanes */
    const rt_events *events; /* or NULL */
    const rt_tape *lift;     /* an embedding's state to its lift, for the drift; or NULL */
    /* For Taylor: it ends with an update, and its outputs are the series of x and of any guards. */
    const rt_tape *series;
    int most_order, precise_order;
    /* For Radau: the two parts of the field's derivative, which also reads a direction. */
    const rt_tape *at_point, *along;
    const rt_lapack *lapack; /* or NULL */
    const double *ceilings; /* for each member, its longest step and how long that holds; or NULL */

    double radau_cost; /* of one of its steps, in explicit ones */
    int may_switch;    /* members are handed over where that pays */
    int resumes;       /* only those that were handed over are taken */

    int64_t dim; /* components of a state */
    double rate; /* model time per unit of the times below */
    double rtol, atol;
    int64_t max_steps;

    const double *times; /* never decreasing; the first is the start */
    int64_t outputs, time_stride;
    const double *start;
    int64_t start_stride;
    const double *switches; /* increasing, and the first is no later than the start */
    const double *input;    /* a row per switch */
    int64_t segments, channels, switch_stride, input_stride;
    rt_constants constants;

    double *states; /* members x outputs x states */
    rt_report *reports;
} rt_ode_job;

/* For each member and step, some consecutive numbers of the target's type. */
typedef struct {
    void *data;
    int64_t member_stride, step_stride;
} rt_records;

/* How a member's adaptive steps crossed one row. */
typedef struct {
    double first_span; /* the share of the row that was tried first */
    double last_begin; /* the share at which the last step began */
    int32_t steps, status;
} rt_row_report;

/* x[k + 1] = step(x[k], w[k]), and its gradient. With one step, `results` may differ from `dim`.
 *
 * An adaptive step has the row's length as its last channel. It also reads the share of the row at
 * which it begins and the share that it spans, and also gives the factor by which it could grow. */
typedef struct {
    const rt_tape *step;
    /* From the step's arguments and a cotangent to that of x, and then the `row_gradients`.
     * Its last `sums` float64 numbers gather the gradient of its weights. */
    const rt_tape *adjoint;
    int across;
    int64_t dim, channels, results, row_gradients, sums;
    int64_t steps;
    rt_row_report *reports; /* members x steps; NULL unless the step is adaptive */
    int64_t max_steps;      /* in one row */
    rt_records last_states; /* before each row's last step, which then need not be taken again */

    /* Or NULL. The step's further outputs, which the adjoint reads before its cotangent, as whole
     * rows for each tile and step. */
    void *kept;

    rt_records states, input; /* running forward reads only the first states */
    rt_records following;     /* written by running forward */
    rt_records cotangents;    /* of those */
    rt_records by_start, by_row;
} rt_recursion_job;

/* One build of target.c: an instruction set, and a kind of work. */
typedef struct {
    int real_bytes;
    int lanes;      /* members in a tile */
    int width;      /* numbers in a vector */
    int panel_rows; /* most rows in a panel of packed weights */
    int group;      /* equations in a group of packed terms */
    /* Run the tape on each row of (states, inputs). */
    rt_outcome (*evaluate)(const rt_tape *, int64_t count, const double *arguments,
                           double *results, const rt_watch *);
    /* Merge members [first, first + count) into the moments. */
    rt_outcome (*sample)(const rt_sample_job *, int64_t first, int64_t count, rt_moments *,
                         const rt_watch *);
    /* Only float64 has these three. The members' numbers begin with `first`. */
    /* Advance `states`, a row of (x, weight) for each member; `growth` gets each step's factor. */
    rt_outcome (*clone)(const rt_sample_job *, const rt_clone_job *, int64_t first, double *states,
                        double *growth, const rt_watch *);
    /* How likely some read-out is to be positive at some step after the start. */
    rt_outcome (*split)(const rt_sample_job *, const rt_split_job *, int64_t first,
                        rt_split_result *, const rt_watch *);
    rt_outcome (*filter)(const rt_sample_job *, const rt_filter_job *, const rt_watch *);
    /* Integrate members [first, first + count). */
    rt_outcome (*integrate)(const rt_ode_job *, int64_t first, int64_t count,
                            int64_t *handed_over, const rt_watch *);
    rt_outcome (*forward)(const rt_recursion_job *, int64_t first, int64_t count,
                          const rt_watch *);
    rt_outcome (*backward)(const rt_recursion_job *, int64_t first, int64_t count, double *sums,
                           const rt_watch *);
    /* The generator's two halves, for known-answer tests. */
    void (*philox)(uint64_t key, const uint32_t counter[4], uint32_t words[4]);
    void (*normal_pair)(const uint32_t words[2], double deviates[2]);
} rt_target;

/* The first two have wide tiles, and evaluate and sample. The others run recursions in narrow
 * tiles, of two vectors or of one, and in float64 they also integrate. */
typedef enum { RT_FLOAT32, RT_FLOAT64, RT_ODE, RT_NARROW, RT_ODE32, RT_NARROW32, RT_KINDS } rt_kind;

/* The build for "baseline", "avx2" or "avx512"; NULL if this processor cannot run it. */
const rt_target *rt_find_target(const char *isa, rt_kind kind);

/* NULL if the tape is safe to run on this target, and else what is wrong with it. */
const char *rt_check_tape(const rt_tape *, const rt_target *);

/* Merge one record of `columns` moments into another (Chan, Golub and LeVeque). */
void rt_merge_record(double *into, const double *from, int64_t columns);

/* For each row of `count` values, fewer than 2^31, the quantiles at levels from 0 to 1. They are
 * interpolated linearly, and NaNs are left out. */
rt_outcome rt_quantiles(const double *values, int64_t rows, int64_t count, const double *levels,
                        int64_t wanted, double *found);

/* sensitivities[k + 1] += jacobians[k] sensitivities[k], for each step in turn. */
void rt_chain_rule(const double *jacobians, int64_t steps, int64_t states, int64_t columns,
                   double *sensitivities);

/* Row i of the result sums factors times rows of `matrix`, which has `width` columns. With
 * `starts`, the factors and their `places` are a CSR matrix. Without, each row has `terms` factors,
 * and factor j takes the row i * row_step + j * term_step. Every number is below the odd prime. */
typedef struct {
    uint64_t prime;
    int64_t rows, width, terms, row_step, term_step;
    const int64_t *starts, *places;
    const uint64_t *factors, *matrix;
} rt_modular_job;

void rt_modular_sums(const rt_modular_job *job, uint64_t *out);
