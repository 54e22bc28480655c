// One text's weighted n-grams. `lamina.data.ngrams` does the same for many texts with arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace lamina {

struct Term {
  float index, weight;
};

struct Vocabulary {
  const uint32_t* hashes;  // In order, and at least one.
  const float* idf;
  size_t size;
  bool has_characters;
};

// The `most` heaviest known terms of `length` characters, each with its kind. The first and the
// last are spaces.
std::vector<Term> weigh_terms(const char* utf32, const char* kinds, size_t length,
                              const Vocabulary& vocabulary, size_t most);

}  // namespace lamina
