# ruff: noqa: SIM905
"""What runtimes have published beyond the standard. Their schemas are out of reach: no runtime is imported here."""

DOMAINS = ("com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc")

# These domains also have operators that are named as in the standard.
OPERATORS = frozenset(
    """
    AttnLSTM BeamSearch BiasAdd BiasDropout BiasGelu BiasSoftmax BiasSplitGelu BifurcationDetector BitmaskBiasDropout
    BitmaskDropout BranchwiseRMSNorm CDist ComplexMul ComplexMulConj ConvStateReplay ConvTransposeWithDynamicPads
    CropAndResize DecoderAttention DecoderMaskedMultiHeadAttention DecoderMaskedSelfAttention DequantizeBFP
    DequantizeWithOrder DynamicQuantizeLSTM DynamicQuantizeMatMul DynamicSparseAttention DynamicTimeWarping EPContext
    EmbedLayerNormalization EngramGate ExpandDims FastGelu FusedConv FusedGemm FusedMatMul FusedMatMulActivation
    GatedAdd GatedDeltaNet GatedDeltaNetStateReplay GatedRMSNorm GatedRelativePositionBias GatherBlockQuantized
    GatherPacked GemmFastGelu GemmFloat8 GemmaRotaryEmbedding GreedySearch GroupNorm GroupQueryAttention
    HyperConnectionLowRankMix HyperConnectionPostMix HyperConnectionPreMix Inverse Irfft IsAllFinite
    LinearAttentionGate LongformerAttention MRotaryEmbedding Mamba2Verify MatMulBlockQuantizedFp4Weight
    MatMulBlockQuantizedFp8Weight MatMulBnb4 MatMulFpQ4 MatMulInteger16 MatMulIntegerToFloat MatMulNBits
    MatMulNBitsMlp MatMulNBitsQLoRA MatMulNBitsQkv MatMulPacked MaxpoolWithMask MoE MoEGroupRouter MoEPacked
    MulInteger MultiHeadAttention MurmurHash3 NGramHashMapping NGramRepeatBlock NhwcConv NhwcFusedConv NhwcMaxPool
    PackedAttention PackedMultiHeadAttention PackedSparseAttentionIndexer PackedSparseAttentionIndexerMerge
    PagedAttention QAttention QEmbedLayerNormalization QGemm QLinearAdd QLinearAveragePool QLinearConcat
    QLinearConvTranspose QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearReduceMean QLinearSigmoid
    QLinearSoftmax QLinearWhere QMoE QOrderedAttention QOrderedGelu QOrderedLayerNormalization
    QOrderedLongformerAttention QOrderedMatMul QuantizeBFP QuantizeWithOrder QuickGelu RMSNormRotary ReduceSumInteger
    RelativePositionBias RemovePadding ReorderInput ReorderOutput RestorePadding Rfft RouterGateUpProj SampleOp
    Sampling ScaledSiLU SkipGroupNorm SkipLayerNormalization SkipSimplifiedLayerNormalization Snpe SparseAttention
    SparseAttentionIndexer SparsePagedAttention SparseToDenseMatMul SpeculativePrefixCommit Tokenizer TorchEmbedding
    TransposeMatMul UnfoldTensor VarlenCausalConvWithState VarlenNGramHashMapping WhisperBeamSearch WordConvEmbedding
    """.split()
)

IN_DEFAULT_DOMAIN = frozenset(
    """
    Affine Crop DisentangledAttention_TRT DynamicSlice EfficientNMS_TRT GRUUnit GivenTensorFill ImageScaler
    MemcpyFromHost MemcpyToHost MultilevelCropAndResize_TRT ParametricSoftplus PyramidROIAlign_TRT Scale ScaledTanh
    SimplifiedLayerNormalization
    """.split()
)

# The attributes that hold a number, or a few sizes.
SETTINGS = frozenset(
    """
    K N Nkv Nq accuracy_level activation activation_alpha activation_axis activation_beta activation_gamma
    activation_params align_corners alpha antialias auxiliary_kv_shared axes axis background_class
    beginning_timestamp_token_id beta bfp_type bias bits blk_quant_type block_dim block_size blocksize border
    box_coding causal ceil_mode channels channels_last char_embedding_size chunk_size clip compress_ratio
    conv_window_size count_include_pad cubic_coeff_a custom d_state decoder decoder_output_cross_qk
    decoder_start_token_id delta_offset dilation dilations dim do_rotary down_type drop_states dtype early_stopping
    embed_mode embedding_size encoder eos_token_id epsilon exclude_outside expert_weight_bits extra_shape
    extrapolation_value factor fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits filter_value
    flatten_batch gate_div gate_lower_bound gate_mul gate_type gather_axis group group_size group_topk groups head_dim
    head_rows head_weight_scale heads hidden_size image_size index_topk init_decoder input_as_shape
    input_channel_offset input_channels input_forget input_start input_width interleaved iou_threshold
    is_bidirectional is_causal is_inner_broadcast is_packed_batching isinf_only isnan_only k k_norm_epsilon keepdims
    kernel_shape kv_cache_bit_width kv_num_heads limit local_window_size lora_bits lora_block_size main_context mark
    mask_filter_value mask_index_type max_distance max_ngram_size max_output_boxes max_output_entries max_size
    min_ngram_size min_tokens_to_keep mincharnum model_type momentum mrope_layout mrope_section n_group n_groups
    n_head_per_ngram ndim ngram_size no_repeat_ngram_size no_speech_token_id no_timestamps_token_id
    normalize_routing_weights normalized num_branches num_heads onesided opset order_A order_B order_X order_Y
    order_global_weight order_input order_output order_weight output_bf16 output_dtype output_fp16 output_padding
    output_qk output_shape p packed_type pad_id pad_token_id pads past_present_share_buffer pooled_size positive
    presence_penalty q_norm_epsilon q_num_heads qk_l2_norm qk_norm_epsilon qk_output qkv_hidden_sizes quant_type
    quantize_axis reduction_scale reset_on_eos rotary_embedding_dim rotary_interleaved rotary_offset round_activation
    routed_scaling_factor router_sentinel router_size routing_epsilon scale scales score_activation score_threshold
    seed shape signal_ndim silu_alpha size sliding_window_cache smooth_softmax softcap span sparse_block_size spatial
    start_of_lm_token_id stash_type state_capacity state_channels_last state_length state_update_capacity state_window
    step storage_order strides swiglu_fusion swiglu_limit swiglu_limit_after_activation temperature time_step_min to
    token_budget top_k top_p topk_group training_mode transA transB transBatchA transBatchB transcribe_token_id
    translate_token_id unidirectional up_type upper use_fp32_arithmetic use_sparse_mixer v_head_size vocab_size
    weight_prepacked weights_prepacked window
    """.split()
)

# The attributes that choose among a few words.
CHOICES = frozenset(
    """
    activation activation_type activations attention_mode auto_pad auxiliary_cache_layout beta_activation
    coordinate_transformation_mode direction gate_activation indexshare_state_policy k_cache_dtype k_quant_type
    keep_aspect_ratio_policy kv_cache_layout metric mode nearest_mode padding_mode plugin_version policy_mode
    quant_type selected_kv_source update_rule v_cache_dtype v_quant_type
    """.split()
)
