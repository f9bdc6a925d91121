// A net and a solver that train an imported model on a dataset of mini_data's.
#pragma once

#include "core/data/recipe.h"
#include "core/import/import.h"

namespace mini {

struct FineTuning {
  // Snapshots go into `folder`. Throws usage if the model or the dataset is of another kind.
  static FineTuning of(const ImportedNet& model, const ImageRecipe& images,
                       const std::string& dataset, const std::string& folder);

  std::string net, solver;
  std::string summary;
};

}  // namespace mini
