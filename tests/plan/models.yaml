# The dimensions of public models, in the form of their config.json. Only what the planner reads.
llama-3.1-8b: &llama
  {architectures: [LlamaForCausalLM], model_type: llama, hidden_size: 4096, intermediate_size: 14336,
   num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 128256,
   max_position_embeddings: 131072, rope_scaling: {rope_type: llama3, factor: 8.0}}
llama-3.1-70b: &llama70
  {<<: *llama, hidden_size: 8192, intermediate_size: 28672, num_hidden_layers: 80, num_attention_heads: 64}
llama-3.1-405b:
  {<<: *llama, hidden_size: 16384, intermediate_size: 53248, num_hidden_layers: 126, num_attention_heads: 128}
llama-3.1-8b-gptq:
  {<<: *llama, quantization_config: {quant_method: gptq, bits: 4, group_size: 128, sym: true}}
llama-3.1-8b-int8:
  <<: *llama
  quantization_config: &int8
    quant_method: compressed-tensors
    config_groups: {group_0: {weights: {num_bits: 8, type: int, strategy: channel}}}
    ignore: [lm_head, "re:vision_tower.*"]
llama-3.1-70b-int8: {<<: *llama70, quantization_config: *int8}
llama-3.1-70b-fp8:
  <<: *llama70
  quantization_config:
    quant_method: compressed-tensors
    config_groups: {group_0: {weights: {num_bits: 8, type: float, strategy: channel}}}
llama-3.1-70b-awq:
  {<<: *llama70, quantization_config: {quant_method: awq, bits: 4, group_size: 128, zero_point: true}}
codellama-7b:
  {<<: *llama, intermediate_size: 11008, num_key_value_heads: 32, vocab_size: 32016,
   max_position_embeddings: 16384, rope_scaling: null}
llama-4-scout:
  model_type: llama4
  text_config:
    {model_type: llama4_text, hidden_size: 5120, intermediate_size: 8192, intermediate_size_mlp: 16384,
     num_hidden_layers: 48, num_attention_heads: 40, num_key_value_heads: 8, head_dim: 128,
     num_local_experts: 16, num_experts_per_tok: 1, attention_chunk_size: 8192, vocab_size: 202048,
     max_position_embeddings: 10485760}
  vision_config: {hidden_size: 1408, intermediate_size: 5632, num_hidden_layers: 34}

mistral-small-24b: &mistral
  model_type: mistral3
  text_config:
    {model_type: mistral, hidden_size: 5120, intermediate_size: 32768, num_hidden_layers: 40,
     num_attention_heads: 32, num_key_value_heads: 8, head_dim: 128, vocab_size: 131072}
  vision_config: {model_type: pixtral, hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24}
mistral-small-24b-int8: {<<: *mistral, quantization_config: *int8}

qwen3-0.6b: &qwen3
  {architectures: [Qwen3ForCausalLM], model_type: qwen3, hidden_size: 1024, intermediate_size: 3072,
   num_hidden_layers: 28, num_attention_heads: 16, num_key_value_heads: 8, head_dim: 128,
   vocab_size: 151936, max_position_embeddings: 40960, tie_word_embeddings: true}
qwen3-8b: &qwen3_8b
  {<<: *qwen3, hidden_size: 4096, intermediate_size: 12288, num_hidden_layers: 36,
   num_attention_heads: 32, tie_word_embeddings: false}
qwen3-32b:
  {<<: *qwen3_8b, hidden_size: 5120, intermediate_size: 25600, num_hidden_layers: 64, num_attention_heads: 64}
qwen3-30b-a3b: &qwen3_moe
  {<<: *qwen3_8b, architectures: [Qwen3MoeForCausalLM], model_type: qwen3_moe, hidden_size: 2048,
   num_hidden_layers: 48, num_key_value_heads: 4, num_experts: 128, num_experts_per_tok: 8,
   moe_intermediate_size: 768}
qwen3-235b: &qwen3_235b
  {<<: *qwen3_moe, hidden_size: 4096, num_hidden_layers: 94, num_attention_heads: 64,
   moe_intermediate_size: 1536, max_position_embeddings: 262144}
qwen3-235b-fp8:
  <<: *qwen3_235b
  max_position_embeddings: 40960
  quantization_config: &fp8 {quant_method: fp8, weight_block_size: [128, 128]}
qwen3-next-80b:
  {model_type: qwen3_next, hidden_size: 2048, num_hidden_layers: 48, num_attention_heads: 16,
   num_key_value_heads: 2, head_dim: 256, partial_rotary_factor: 0.25, full_attention_interval: 4,
   linear_num_key_heads: 16, linear_num_value_heads: 32, linear_key_head_dim: 128,
   linear_value_head_dim: 128, num_experts: 512, num_experts_per_tok: 10, moe_intermediate_size: 512,
   shared_expert_intermediate_size: 512, vocab_size: 151936, max_position_embeddings: 262144}
qwen2.5-14b:
  {model_type: qwen2, hidden_size: 5120, intermediate_size: 13824, num_hidden_layers: 48,
   num_attention_heads: 40, num_key_value_heads: 8, vocab_size: 152064, max_position_embeddings: 131072}
qwen1.5-moe:
  {model_type: qwen2_moe, hidden_size: 2048, num_hidden_layers: 24, num_attention_heads: 16,
   num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408,
   shared_expert_intermediate_size: 5632, vocab_size: 151936, max_position_embeddings: 8192,
   sliding_window: 32768, use_sliding_window: false}

deepseek-v2-lite: &deepseek
  {model_type: deepseek_v2, hidden_size: 2048, intermediate_size: 10944, num_hidden_layers: 27,
   num_attention_heads: 16, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64,
   v_head_dim: 128, n_routed_experts: 64, n_shared_experts: 2, num_experts_per_tok: 6,
   moe_intermediate_size: 1408, first_k_dense_replace: 1, vocab_size: 102400,
   max_position_embeddings: 163840,
   rope_scaling: {type: yarn, factor: 40, original_max_position_embeddings: 4096}}
deepseek-v3:
  {<<: *deepseek, model_type: deepseek_v3, hidden_size: 7168, intermediate_size: 18432,
   num_hidden_layers: 61, num_attention_heads: 128, q_lora_rank: 1536, n_routed_experts: 256,
   n_shared_experts: 1, num_experts_per_tok: 8, moe_intermediate_size: 2048, first_k_dense_replace: 3,
   vocab_size: 129280, quantization_config: *fp8}
kimi-vl-a3b:
  model_type: kimi_vl
  text_config:
    {<<: *deepseek, model_type: null, intermediate_size: 11264, vocab_size: 163840,
     max_position_embeddings: 131072, rope_scaling: null}
  vision_config: {hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 27}

gemma-7b:
  {model_type: gemma, hidden_size: 3072, intermediate_size: 24576, num_hidden_layers: 28,
   num_attention_heads: 16, vocab_size: 256000, max_position_embeddings: 8192}
gemma-2-2b: &gemma2
  {model_type: gemma2, hidden_size: 2304, intermediate_size: 9216, num_hidden_layers: 26,
   num_attention_heads: 8, num_key_value_heads: 4, sliding_window: 4096, vocab_size: 256000,
   max_position_embeddings: 8192}
gemma-2-9b:
  {<<: *gemma2, hidden_size: 3584, intermediate_size: 14336, num_hidden_layers: 42,
   num_attention_heads: 16, num_key_value_heads: 8}
gemma-2-27b:
  {<<: *gemma2, hidden_size: 4608, intermediate_size: 36864, num_hidden_layers: 46,
   num_attention_heads: 32, num_key_value_heads: 16, head_dim: 128}
gemma-3-4b: &gemma3
  model_type: gemma3
  text_config: &gemma3_text
    {model_type: gemma3_text, hidden_size: 2560, intermediate_size: 10240, num_hidden_layers: 34,
     sliding_window: 1024, rope_scaling: {rope_type: linear, factor: 8.0}}
  vision_config: &siglip {hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 27}
gemma-3-12b:
  <<: *gemma3
  text_config:
    {<<: *gemma3_text, hidden_size: 3840, intermediate_size: 15360, num_hidden_layers: 48,
     num_attention_heads: 16, num_key_value_heads: 8}
gemma-3-27b:
  <<: *gemma3
  text_config:
    {<<: *gemma3_text, hidden_size: 5376, intermediate_size: 21504, num_hidden_layers: 62,
     num_attention_heads: 32, num_key_value_heads: 16, head_dim: 128}
gemma-4-26b:
  model_type: gemma4
  text_config:
    {model_type: gemma4_text, hidden_size: 2816, intermediate_size: 2112, num_hidden_layers: 30,
     num_attention_heads: 16, num_key_value_heads: 8, attention_k_eq_v: true, global_head_dim: 512,
     num_global_key_value_heads: 2, enable_moe_block: true, num_experts: 128, top_k_experts: 8,
     moe_intermediate_size: 704, sliding_window: 1024, sliding_window_pattern: 6, vocab_size: 262144,
     max_position_embeddings: 262144}
  vision_config: {<<: *siglip, model_type: gemma4_vision}

granite-2b: &granite
  {model_type: granite, hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 40,
   num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 49155, tie_word_embeddings: true,
   max_position_embeddings: 131072}
granite-8b: {<<: *granite, hidden_size: 4096, intermediate_size: 12800}
granite-vision-2b: {model_type: llava_next, text_config: *granite, vision_config: *siglip}
phi-2:
  {model_type: phi, hidden_size: 2560, intermediate_size: 10240, num_hidden_layers: 32,
   num_attention_heads: 32, partial_rotary_factor: 0.4, vocab_size: 51200, max_position_embeddings: 2048}
phi-4:
  {model_type: phi3, hidden_size: 5120, intermediate_size: 17920, num_hidden_layers: 40,
   num_attention_heads: 40, num_key_value_heads: 10, vocab_size: 100352, max_position_embeddings: 16384}

gpt-oss-20b: &gpt_oss
  {model_type: gpt_oss, hidden_size: 2880, intermediate_size: 2880, num_hidden_layers: 24,
   num_attention_heads: 64, num_key_value_heads: 8, head_dim: 64, num_local_experts: 32,
   num_experts_per_tok: 4, sliding_window: 128, vocab_size: 201088, max_position_embeddings: 131072,
   quantization_config: {quant_method: mxfp4}}
gpt-oss-120b: {<<: *gpt_oss, num_hidden_layers: 36, num_local_experts: 128}
