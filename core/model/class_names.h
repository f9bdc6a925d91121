// What a net's outputs stand for.
#pragma once

#include "core/data/recipe.h"
#include "core/net/net.h"

namespace mini {

// With no inputs: the classes.txt beside the net's dataset, that for training first, and whether
// its losses make it a regression. What `trained` says of the two counts first.
Recipe recipe_of_outputs(const Options& prototxt, NetState state, const Recipe& trained = {});

// One for each of `count` outputs: the lines of `file`, else the recipe's names, else numbers.
std::vector<std::string> class_names(const Recipe& recipe, int64_t count, const std::string& file);

// Where a dataset of the net numbers its classes otherwise, its labels are matched by name. Gives a
// warning for each such dataset, and throws config-invalid if that cannot be done.
std::vector<Report> match_classes(const Net& net, const std::vector<std::string>& trained);

}  // namespace mini
