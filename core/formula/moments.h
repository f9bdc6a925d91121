// BatchNorm after a product that widens, without the wide tensor.
#pragma once

#include "core/formula/formula.h"

namespace mini {

// Where z = a W' is normalised, its mean and variance follow from those of the narrow a, and the
// gain goes into W. Backward then needs only products with a. This rewrites the formula so.
void normalise_from_moments(Formula& formula);

}  // namespace mini
