"""Every number that decides a verdict on outputs. All else is measured, or follows from the element types."""

# Is a step faithful? The excess is the observed error over the allowed one.

# Up to this excess it is. The allowed error is itself an estimate, and this leaves it room.
FAITHFUL = 1.5
# Above this excess it is not. PyTorch's and FlashAttention's tests allow two or three times a measured error too.
UNFAITHFUL = 3.0
# Above this excess no further measurement could change the verdict. A smaller model must stay here to count as the
# same bug, so that a repro is never a matter of chance.
FAR = 32.0
# A region that is unfaithful by itself counts only if mending it moves the outputs by this share of what is allowed.
# Honest regions have dead channels and clamped masks, which are far off and change nothing.
MATERIAL = 0.5
# The simulated runs after which the excess is looked at. Most verdicts need few, and the spread of one number is known
# to a quarter after eight.
DRAWS = (1, 3, 8)

# What may the arithmetic do?

# The units in the last place of float32 by which a sum or a library function may be off. Vendors promise a few for one
# function, a kernel chains several, and a sum of thousands of terms in another order moves by about ten.
KERNEL_ULPS = 16
# The units in the last place by which a product of matrices may be off where its sums are kept in 16 bits too.
NARROW_SUM_ULPS = 3
# The absolute error that WGSL and Vulkan allow a sine or a cosine. An arctangent may be off by as large a share.
SHADER_TRIGONOMETRY = 2**-11

# Which parts of an output count by themselves?

# A slice needs so many elements. With fewer, its error is too much a matter of chance.
SLICE_ELEMENTS = 8
# No part is allowed less than this share of the whole output's error. Errors in the tails of a softmax or a sigmoid
# span many orders of magnitude, so a few simulated runs cannot bound them.
FAINTEST = 1 / 64
# Values this many times larger than all others are a mask's, and say nothing about the size of the rest. A slice this
# many times smaller than the whole is too small to be lost.
MASK = 1e4

# Is a faithful result of use? These are errors relative to the output's size, and --metric replaces them.

# In float32 an honest model stays a hundred times below this, so one that reaches it amplifies rounding.
USABLE_IN_32_BITS = 0.005
# For float16 and TF32. An unbiased error of this size gives a cosine of 0.999.
USABLE_IN_16_BITS = 0.05
# For integers and bfloat16, which keep 8 bits. Published int8 encoders that are in wide use lose nearly this much.
USABLE_IN_8_BITS = 0.2
# A slice is lost if this share of its elements is off by half its value or more. Noise leaves more of them intact.
LOST = 0.9
