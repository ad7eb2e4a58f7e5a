# FixMatch as the USB benchmark trains it on pretrained transformers (Wang et al., 2022; its config/usb_cv).
# USB reports the best of its evaluations on the test set, and we report the last.
data = dict(global_batch_size=8, mu=1, eval_batch_size=64)
optimizer = dict(type="AdamW", weight_decay=5e-4, no_decay=["vectors", "pos_embed", "cls_token"])
scheduler = dict(type="cosine_schedule_with_warmup", num_warmup_steps=5120)
train = dict(total_steps=204_800, eval_step=2048, trainer=dict(type="FixMatch", threshold=0.95, lambda_u=1.0))
evaluation = dict(report="last")
