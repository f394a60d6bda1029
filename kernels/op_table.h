/* The table of ops. The ids, the Python functions and their docstrings, the command line's choices
 * and the tests' parameters all come from it. Each reader defines MB_OP to take what it needs:
 *
 *   MB_OP(id, launcher, name, summary, the other fields of an mb_op...)
 *
 * FLOPs are the formula's, with a special function as one. The primitives come first. */
/* clang-format off */
MB_OP(MB_COPY, mb_launch_primitive, "copy", "Copy x, bit for bit.", ELEMENTWISE, UNARY)
MB_OP(MB_SCALE, mb_launch_primitive, "scale", "Compute alpha * x.",
      ELEMENTWISE, UNARY, .settings = {MB_ALPHA}, .flops_per_element = 1)
MB_OP(MB_VECTOR_ADD, mb_launch_primitive, "vector_add", "Compute a + b.",
      ELEMENTWISE, BINARY, .flops_per_element = 1)
MB_OP(MB_TRIAD, mb_launch_primitive, "triad", "Compute a + alpha * b.",
      ELEMENTWISE, BINARY, .settings = {MB_ALPHA}, .flops_per_element = 2)
MB_OP(MB_REDUCTION_SUM, mb_launch_primitive, "reduction_sum",
      "Sum x into a 0-d float32 (float64 for float64).", REDUCTION, UNARY, .flops_per_element = 1)
MB_OP(MB_DOT, mb_launch_primitive, "dot", "Sum a * b into a 0-d float32 (float64 for float64).",
      REDUCTION, BINARY, .flops_per_element = 2)

MB_OP(MB_LAYER_NORM, mb_launch_norm, "layer_norm",
      "Normalise the last axis to mean 0 and variance 1, then scale and shift it.",
      ROWWISE, INPUTS(ARRAY("x"), WEIGHT(OPTIONAL), BIAS(OPTIONAL)), OUT,
      .settings = {MB_EPS}, .default_scalar = 1e-5, .flops_per_element = 7,
      .backward = "_layer_norm_backward", .takes_wide_weights = true, .autocasts_to_float32 = true)
MB_OP(MB_RMS_NORM, mb_launch_norm, "rms_norm",
      "Divide the last axis by its root mean square, then scale it.",
      ROWWISE, INPUTS(ARRAY("x"), WEIGHT(OPTIONAL)), OUT,
      .settings = {MB_EPS}, .default_scalar = 1e-6, .flops_per_element = 4,
      .backward = "_rms_norm_backward", .takes_wide_weights = true)
MB_OP(MB_ADD_LAYER_NORM, mb_launch_add_layer_norm, "add_layer_norm",
      "Give (layer_norm(x + residual), x + residual). The norm is of the rounded sum.",
      ROWWISE, INPUTS(ARRAY("x"), ARRAY("residual"), WEIGHT(OPTIONAL), BIAS(OPTIONAL)), TWO_OUT,
      .settings = {MB_EPS}, .default_scalar = 1e-5, .flops_per_element = 8,
      .backward = "_layer_norm_backward", .takes_wide_weights = true, .autocasts_to_float32 = true)
MB_OP(MB_ADD_RMS_NORM, mb_launch_add_rms_norm, "add_rms_norm",
      "Give (rms_norm(x + residual), x + residual). The norm is of the rounded sum.",
      ROWWISE, INPUTS(ARRAY("x"), ARRAY("residual"), WEIGHT(OPTIONAL)), TWO_OUT,
      .settings = {MB_EPS}, .default_scalar = 1e-6, .flops_per_element = 5,
      .backward = "_rms_norm_backward", .takes_wide_weights = true)
MB_OP(MB_SOFTMAX, mb_launch_softmax, "softmax", "Compute the softmax along the last axis.",
      ROWWISE, UNARY, .flops_per_element = 5,
      .backward = "_softmax_backward", .autocasts_to_float32 = true)
MB_OP(MB_BIAS_GELU, mb_launch_bias_gelu, "bias_gelu",
      "Compute gelu(x + bias), exactly or in the tanh form.",
      ROWWISE, INPUTS(ARRAY("x"), BIAS(REQUIRED)), OUT, .has_independent_columns = true,
      .settings = {MB_APPROXIMATE}, .flops_per_element = 6, .backward = "_bias_gelu_backward")
MB_OP(MB_TRANSPOSE, mb_launch_transpose, "transpose",
      "Copy x with its last axis moved to the front.", TRANSPOSING, UNARY)
MB_OP(MB_ADAM, mb_launch_adam, "adam", "Take one step of Adam or AdamW, in place.",
      UPDATING, INPUTS(UPDATED("param"), ARRAY("grad"), UPDATED("exp_avg"), UPDATED("exp_avg_sq"),
                       COUNTER("step"), SCALAR("grad_scale"), SCALAR("found_inf"),
                       SCALAR("lr_factor"), MAYBE_AS("max_exp_avg_sq", MB_UPDATED)),
      .settings = {MB_LR, MB_BETA1, MB_BETA2, MB_EPS, MB_WEIGHT_DECAY, MB_DECOUPLED, MB_MAXIMIZE},
      .default_scalar = 1e-8, .takes_lists = true, .flops_per_element = 12)

MB_OP(MB_SWIGLU, mb_launch_gated, "swiglu",
      "Compute silu(gate) * up. They may be the two halves of one array.",
      POINTWISE, INPUTS(ARRAY("gate"), ARRAY("up")), OUT,
      .flops_per_element = 5, .backward = "_swiglu_backward")
MB_OP(MB_GEGLU, mb_launch_gated, "geglu",
      "Compute gelu(gate) * up, exactly or in the tanh form. They may be the two halves of one "
      "array.",
      POINTWISE, INPUTS(ARRAY("gate"), ARRAY("up")), OUT,
      .settings = {MB_APPROXIMATE}, .flops_per_element = 6, .backward = "_geglu_backward")
MB_OP(MB_ROPE, mb_launch_rope, "rope",
      "Give q and k, which are (batch, heads, seq, dim), each as x * cos + rotate_half(x) * sin."
      "\ncos and sin are (batch or 1, seq, dim), in their dtype or float32.",
      ROTARY, INPUTS(ARRAY("q"), ARRAY("k"), ARRAY("cos"), ARRAY("sin")), TWO_OUT,
      .flops_per_element = 3, .backward = "_rope_backward")
MB_OP(MB_CROSS_ENTROPY, mb_launch_cross_entropy, "cross_entropy",
      "Give the float32 loss of logits, whose last axis has the classes, for integer targets.\n"
      "reduction is 'mean', 'sum' or 'none'. A target that is no class gives NaN.",
      CLASSIFYING, INPUTS(ARRAY("logits"), INDICES("target")), OUTPUTS(LOSS("out")),
      .settings = {MB_IGNORE_INDEX, MB_LOSS_REDUCTION, MB_LABEL_SMOOTHING},
      .flops_per_element = 4, .backward = "_cross_entropy_backward")

/* `grad` and `second_grad` are the gradients of the forward op's results. */
MB_OP(MB_LAYER_NORM_BACKWARD, mb_launch_layer_norm_backward, "_layer_norm_backward", BACKWARD,
      ROW_GRADIENT,
      INPUTS(ARRAY("x"), ARRAY("grad"), MAYBE("second_grad"), WEIGHT(OPTIONAL), BIAS(OPTIONAL)),
      OUTPUTS(ARRAY("x"), WEIGHT(REQUIRED), BIAS(REQUIRED)), .settings = {MB_EPS, MB_COLUMN_SUMS},
      .default_scalar = 1e-5, .flops_per_element = 16, .takes_wide_weights = true)
MB_OP(MB_RMS_NORM_BACKWARD, mb_launch_rms_norm_backward, "_rms_norm_backward", BACKWARD,
      ROW_GRADIENT, INPUTS(ARRAY("x"), ARRAY("grad"), MAYBE("second_grad"), WEIGHT(OPTIONAL)),
      OUTPUTS(ARRAY("x"), WEIGHT(REQUIRED)), .settings = {MB_EPS, MB_COLUMN_SUMS},
      .default_scalar = 1e-6, .flops_per_element = 11, .takes_wide_weights = true)
MB_OP(MB_SOFTMAX_BACKWARD, mb_launch_softmax_backward, "_softmax_backward", BACKWARD,
      ROWWISE, INPUTS(ARRAY("result"), ARRAY("grad")), OUTPUTS(ARRAY("x")), .flops_per_element = 4)
MB_OP(MB_BIAS_GELU_BACKWARD, mb_launch_bias_gelu_backward, "_bias_gelu_backward", BACKWARD,
      ROW_GRADIENT, INPUTS(ARRAY("x"), ARRAY("grad"), BIAS(REQUIRED)),
      OUTPUTS(ARRAY("x"), BIAS(REQUIRED)), .has_independent_columns = true,
      .settings = {MB_APPROXIMATE, MB_COLUMN_SUMS}, .flops_per_element = 12)
MB_OP(MB_SWIGLU_BACKWARD, mb_launch_gated_backward, "_swiglu_backward", BACKWARD,
      POINTWISE, INPUTS(ARRAY("gate"), ARRAY("up"), ARRAY("grad")), OUTPUTS(ARRAY("gate"), ARRAY("up")),
      .flops_per_element = 11)
MB_OP(MB_GEGLU_BACKWARD, mb_launch_gated_backward, "_geglu_backward", BACKWARD,
      POINTWISE, INPUTS(ARRAY("gate"), ARRAY("up"), ARRAY("grad")), OUTPUTS(ARRAY("gate"), ARRAY("up")),
      .settings = {MB_APPROXIMATE}, .flops_per_element = 14)
MB_OP(MB_ROPE_BACKWARD, mb_launch_rope, "_rope_backward", BACKWARD,
      ROTARY, INPUTS(ARRAY("grad"), ARRAY("second_grad"), ARRAY("cos"), ARRAY("sin")),
      OUTPUTS(ARRAY("q"), ARRAY("k")), .flops_per_element = 3)
MB_OP(MB_CROSS_ENTROPY_BACKWARD, mb_launch_cross_entropy, "_cross_entropy_backward", BACKWARD,
      CLASSIFYING, INPUTS(ARRAY("logits"), INDICES("target"), LOSS("grad")),
      OUTPUTS(ARRAY("logits"), ROW_LOSSES("losses")),
      .settings = {MB_IGNORE_INDEX, MB_LOSS_REDUCTION, MB_LABEL_SMOOTHING}, .flops_per_element = 7)
MB_OP(MB_RESCALE, mb_launch_rescale, "_rescale", "Multiply a gradient by its loss's. It is private.",
      POINTWISE, INPUTS(ARRAY("x"), LOSS("grad")), OUT, .flops_per_element = 1)

MB_OP(MB_ROPE_INTO_CACHE, mb_launch_rope, "_rope_into_cache",
      "Rotate q in place, and put the rotated k and v at the end of key_range. It is private.",
      CACHING, INPUTS(UPDATED("q"), ARRAY("k"), ARRAY("cos"), ARRAY("sin"), ARRAY("v"),
                      INDICES("key_range"), UPDATED("key_cache"), UPDATED("value_cache")),
      .flops_per_element = 3)

MB_OP(MB_MATMUL, mb_launch_product, "matmul",
      "Compute activation(a @ b + bias), with sums in float32. a is (..., K) and b is (K, N), or "
      "both\nare batches of matrices. Either may be a transposed view. activation is None, 'relu', "
      "'gelu',\n'gelu_tanh' or 'silu'. accumulate adds the result to out. tf32 lets float32 use "
      "tensor cores.\nconstant_b promises that no kernel still in the stream writes b.",
      PRODUCT, INPUTS(ARRAY("a"), ARRAY("b"), BIAS(OPTIONAL)), OUT,
      .settings = {MB_ACTIVATION, MB_ACCUMULATE, MB_TF32, MB_CONSTANT_B})
MB_OP(MB_NORMED_MATMUL, mb_launch_product, "_normed_matmul",
      "Compute rms_norm(a, weight) @ b + bias for a few rows; if gated, swiglu of its halves. The "
      "columns of\nsecond_b and third_b follow b's. It is private.",
      STREAMING, INPUTS(ARRAY("a"), ARRAY("b"), BIAS(OPTIONAL), WEIGHT(OPTIONAL), MAYBE("second_b"),
                        MAYBE("third_b")), OUT,
      .settings = {MB_EPS, MB_GATED, MB_CONSTANT_B}, .default_scalar = 1e-6)
MB_OP(MB_ADD_AFTER_MATMUL, mb_launch_mapped_product, "_add_after_matmul",
      "Give other + a @ b, of the rounded product. It is private.",
      MAPPING(MB_EITHER_WAY), INPUTS(ARRAY("a"), ARRAY("b"), ARRAY("other")), OUT)
MB_OP(MB_SWIGLU_AFTER_MATMUL, mb_launch_mapped_product, "_swiglu_after_matmul",
      "Give up = a @ b, and swiglu(gate, up). b is a Linear weight, transposed. It is private.",
      MAPPING(MB_ALONG_K), INPUTS(ARRAY("a"), ARRAY("b"), ARRAY("gate")), TWO_OUT)
MB_OP(MB_SWIGLU_BACKWARD_AFTER_MATMUL, mb_launch_mapped_product, "_swiglu_backward_after_matmul",
      "Give the gradients of gate and up, where a @ b is that of their swiglu. It is private.",
      MAPPING(MB_ACROSS_K), INPUTS(ARRAY("a"), ARRAY("b"), ARRAY("gate"), ARRAY("up")), TWO_OUT)
MB_OP(MB_QKV, mb_launch_product, "qkv",
      "Project x, which is (batch, seq, d), as Linear(d, 3 * d) does, and give q, k and v, each "
      "\n(batch, heads, seq, dim). They are the slices of one array, which is out if that is given."
      "\nWith key_heads, k and v have that many, and the array is (batch, all heads, seq, dim).",
      PROJECTING, INPUTS(ARRAY("x"), ARRAY("weight"), BIAS(OPTIONAL)), OUT,
      .settings = {MB_HEADS, MB_KEY_HEADS, MB_TF32}, .returns_slices = true)
MB_OP(MB_ATTENTION, mb_launch_attention, "attention",
      "Compute dropout(softmax(scale * q @ k.mT)) @ v, on (batch, heads, seq, dim) arrays. dim is a"
      "\nmultiple of 8, up to 256. k and v may have fewer heads. scale is dim ** -0.5 by default."
      "\nkey_range is int32, (batch, 2): the first key that is seen, and one past the last."
      "\ncausal='last' aligns the last query with the last key in range.",
      ATTENDING, INPUTS(ARRAY("q"), ARRAY("k"), ARRAY("v"), KEY_RANGE), OUT,
      .settings = {MB_CAUSAL, MB_SCORE_SCALE, MB_DROPOUT, MB_SEED, MB_ALIGNS_LAST})
MB_OP(MB_ATTENTION_SAVING, mb_launch_attention, "_attention_saving",
      "Attention that keeps what its backward pass needs. It is private.",
      IN_TRAINING(MB_ATTENDING), INPUTS(ARRAY("q"), ARRAY("k"), ARRAY("v"), KEY_RANGE),
      OUTPUTS(ARRAY("result"), ROW_LOSSES("statistics"), INDICES("replay")),
      .settings = {MB_CAUSAL, MB_SCORE_SCALE, MB_DROPOUT, MB_SEED, MB_ALIGNS_LAST, MB_DRAWN_SEED})
MB_OP(MB_ATTENTION_BACKWARD, mb_launch_attention_backward, "_attention_backward", BACKWARD,
      IN_TRAINING(MB_ATTENTION_GRADIENT),
      INPUTS(ARRAY("q"), ARRAY("k"), ARRAY("v"), KEY_RANGE, MAYBE("result"), MAYBE("grad"),
             MAYBE_AS("statistics", MB_ROW_LOSSES), MAYBE_AS("replay", MB_INDICES)),
      OUTPUTS(ARRAY("q"), ARRAY("k"), ARRAY("v"), ROW_LOSSES("scratch")), .keeps_layouts = true,
      .settings = {MB_CAUSAL, MB_SCORE_SCALE, MB_DROPOUT, MB_SEED, MB_ALIGNS_LAST, MB_DRAWN_SEED})
/* clang-format on */
#undef MB_OP
