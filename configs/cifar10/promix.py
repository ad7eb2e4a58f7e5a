# ProMix on CIFAR-10 with symmetric noise, for its paper's 600 epochs. It has not been run.
# The paper has rho=0.7 at 20% noise, and confidence_penalty=True under asymmetric noise. Its ResNet-18 activates after
# each unit, where this one activates before.
_base_ = "../_base_/noisy_cifar10.py"

data = dict(global_batch_size=256)
optimizer = dict(lr=0.05)
scheduler = dict(type="cosine", min_factor=1e-3)
train = dict(total_steps=600 * 195, eval_step=195, trainer=dict(type="ProMix", rho=0.5, threshold=0.99, debias=0.8))
