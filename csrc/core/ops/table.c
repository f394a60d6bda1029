#include "core/ops/table.h"

#include "core/base/dtype.h"

static const mb_ladder gpu_map = {{MB_SCALAR, MB_VECTOR, MB_BULK}};
static const mb_ladder gpu_reduce = {{MB_ATOMIC, MB_TWO_PASS, MB_SINGLE_PASS}};
static const mb_ladder host_any = {{MB_SCALAR, MB_VECTOR}};

static const mb_ladder gpu_rows = {{MB_REREAD, MB_ON_CHIP}};
static const mb_ladder gpu_transpose = {{MB_NAIVE, MB_TILED, MB_PADDED, MB_SWIZZLED, MB_VECTOR}};
static const mb_ladder gpu_product = {{MB_NAIVE, MB_TILED, MB_SWIZZLED, MB_WMMA, MB_MMA,
                                       MB_PIPELINED, MB_TMA, MB_WGMMA, MB_SPECIALIZED,
                                       MB_PERSISTENT, MB_MULTICAST, MB_SPLIT_K, MB_STREAMED}};
static const mb_ladder gpu_streamed = {{MB_STREAMED}};
static const mb_ladder gpu_staying = {{MB_PERSISTENT, MB_MULTICAST}};
static const mb_ladder gpu_attention = {{MB_MMA, MB_WGMMA, MB_SPLIT_KEYS}};
static const mb_ladder gpu_attention_in_training = {{MB_MMA, MB_WGMMA}};
static const mb_ladder gpu_packs = {{MB_VECTOR}};
static const mb_ladder nothing = {{MB_FASTEST}};

#define ELEMENTWISE .family = MB_ELEMENTWISE, .on_gpu = &gpu_map, .on_host = &host_any
#define REDUCTION                                                                                  \
    .family = MB_REDUCTION, .on_gpu = &gpu_reduce, .on_host = &host_any,                           \
    .workspace_bytes = MB_MAILBOX_BYTES
#define ROWWISE .family = MB_ROWWISE, .on_gpu = &gpu_rows, .on_host = &nothing
#define ROW_GRADIENT .family = MB_ROW_GRADIENT, .on_gpu = &gpu_rows, .on_host = &nothing
#define POINTWISE .family = MB_POINTWISE, .on_gpu = &gpu_packs, .on_host = &nothing
#define CLASSIFYING .family = MB_CLASSIFYING, .on_gpu = &gpu_rows, .on_host = &nothing
#define ROTARY .family = MB_ROTARY, .on_gpu = &gpu_packs, .on_host = &nothing, .keeps_layouts = true
#define CACHING .family = MB_CACHING, .on_gpu = &gpu_packs, .on_host = &nothing
#define TRANSPOSING .family = MB_TRANSPOSING, .on_gpu = &gpu_transpose, .on_host = &nothing
#define PRODUCT .family = MB_PRODUCT, .on_gpu = &gpu_product, .on_host = &nothing
#define STREAMING .family = MB_PRODUCT, .on_gpu = &gpu_streamed, .on_host = &nothing
#define MAPPING(b)                                                                                 \
    .family = MB_PRODUCT, .on_gpu = &gpu_staying, .on_host = &nothing, .maps_product = true,       \
    .b_direction = (b)
#define PROJECTING .family = MB_PROJECTING, .on_gpu = &gpu_product, .on_host = &nothing
#define ATTENDING .family = MB_ATTENDING, .on_gpu = &gpu_attention, .on_host = &nothing
#define IN_TRAINING(kind)                                                                          \
    .family = (kind), .on_gpu = &gpu_attention_in_training, .on_host = &nothing
#define UPDATING .family = MB_UPDATING, .on_gpu = &gpu_packs, .on_host = &nothing

enum { REQUIRED, OPTIONAL };
#define ARRAY(name) {name, MB_ARRAY, REQUIRED, false}
#define MAYBE(name) {name, MB_ARRAY, OPTIONAL, false}
#define UPDATED(name) {name, MB_UPDATED, REQUIRED, false}
#define WEIGHT(presence) {"weight", MB_WEIGHT, presence, false}
#define BIAS(presence) {"bias", MB_BIAS, presence, false}
#define INDICES(name) {name, MB_INDICES, REQUIRED, false}
#define KEY_RANGE {"key_range", MB_INDICES, OPTIONAL, true}
#define LOSS(name) {name, MB_LOSS, REQUIRED, false}
#define ROW_LOSSES(name) {name, MB_ROW_LOSSES, REQUIRED, false}
#define MAYBE_AS(name, role) {name, role, OPTIONAL, false}
#define SCALAR(name) {name, MB_ONE_FLOAT, OPTIONAL, false}
#define COUNTER(name) {name, MB_COUNTER, REQUIRED, false}

#define COUNT(...) (sizeof((const mb_operand[]){__VA_ARGS__}) / sizeof(mb_operand))
#define INPUTS(...) .inputs = {__VA_ARGS__}, .input_count = COUNT(__VA_ARGS__)
#define OUTPUTS(...) .outputs = {__VA_ARGS__}, .output_count = COUNT(__VA_ARGS__)
#define OUT OUTPUTS(ARRAY("out"))
#define TWO_OUT OUTPUTS(ARRAY("out[0]"), ARRAY("out[1]"))
#define BACKWARD "A backward pass. It is private."
#define UNARY INPUTS(ARRAY("x")), OUT
#define BINARY INPUTS(ARRAY("a"), ARRAY("b")), OUT

const mb_op mb_ops[MB_OP_COUNT] = {
#define MB_OP(id, launcher, ...) [id] = {__VA_ARGS__},
#include "op_table.h"
};

const char *const mb_variant_names[MB_VARIANT_COUNT] = {
    [MB_FASTEST] = "fastest",
    [MB_SCALAR] = "scalar",
    [MB_VECTOR] = "vector",
    [MB_BULK] = "bulk",
    [MB_ATOMIC] = "atomic",
    [MB_TWO_PASS] = "two_pass",
    [MB_SINGLE_PASS] = "single_pass",
    [MB_REREAD] = "reread",
    [MB_ON_CHIP] = "on_chip",
    [MB_NAIVE] = "naive",
    [MB_TILED] = "tiled",
    [MB_PADDED] = "padded",
    [MB_SWIZZLED] = "swizzled",
    [MB_WMMA] = "wmma",
    [MB_MMA] = "mma",
    [MB_PIPELINED] = "pipelined",
    [MB_TMA] = "tma",
    [MB_WGMMA] = "wgmma",
    [MB_SPECIALIZED] = "specialized",
    [MB_PERSISTENT] = "persistent",
    [MB_MULTICAST] = "multicast",
    [MB_SPLIT_K] = "split_k",
    [MB_STREAMED] = "streamed",
    [MB_SPLIT_KEYS] = "split_keys",
    [MB_CUB] = "cub",
};

mb_status mb_find_op(const char *name, mb_op_id *op) {
    for (int i = 0; i < MB_OP_COUNT; i++) {
        if (strcmp(name, mb_ops[i].name) == 0) {
            *op = (mb_op_id)i;
            return MB_OK;
        }
    }
    return MB_FAIL(MB_BAD_VALUE, "unknown op '%.40s'", name);
}

bool mb_has_rung(const mb_ladder *ladder, mb_variant variant) {
    for (int i = 0; i < MB_MAX_RUNGS && ladder->rungs[i]; i++)
        if (ladder->rungs[i] == variant)
            return true;
    return false;
}

mb_phrase mb_describe_ladder(const mb_ladder *ladder) {
    mb_phrase phrase = {""};
    for (int i = 0; i < MB_MAX_RUNGS && ladder->rungs[i]; i++)
        mb_append(&phrase, "%s%s", i ? ", " : "", mb_variant_names[ladder->rungs[i]]);
    return ladder->rungs[0] ? phrase : (mb_phrase){"none"};
}

mb_status mb_find_variant(mb_op_id op, const char *name, mb_variant *variant) {
    const mb_ladder *on_gpu = mb_ops[op].on_gpu, *on_host = mb_ops[op].on_host;
    for (int i = 0; i < MB_VARIANT_COUNT; i++) {
        *variant = (mb_variant)i;
        if (strcmp(name, mb_variant_names[i]) == 0 &&
            (mb_has_rung(on_gpu, *variant) || mb_has_rung(on_host, *variant)))
            return MB_OK;
    }
    return MB_FAIL(MB_BAD_VALUE, "unknown variant '%.40s': a GPU has %s; the host has %s", name,
                   mb_describe_ladder(on_gpu).text, mb_describe_ladder(on_host).text);
}

mb_dtype mb_result_dtype(mb_op_id op, mb_dtype dtype) {
    return mb_reduces(op) ? mb_dtypes[dtype].real : dtype;
}
