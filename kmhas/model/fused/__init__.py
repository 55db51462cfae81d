"""The packed layers as Triton kernels, for training on a GPU. `packed.py` is their reference.

The backward passes write each parameter's gradient straight into its `.grad`, which is a view of
the optimizer's flat buffer. So use `torch.autograd.grad` on them: `backward()` would add it twice.
"""
