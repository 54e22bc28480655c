#include "runtime/terms.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace lamina {
namespace {

// Saved models hold the hashes, so neither these numbers nor their use may change.
constexpr uint64_t kBase = 0x9E3779B97F4A7C15, kMixer = 0xBF58476D1CE4E5B9;
constexpr size_t kLongestGram = 5;
constexpr char kSpace = 0, kLetter = 1;

uint64_t mixed(uint64_t hash) {
  hash = (hash ^ hash >> 31) * kMixer;
  return (hash ^ hash >> 29) * kBase;
}

// The hash of each occurrence of a term: odd for characters, and even for words.
std::vector<uint32_t> occurrences(const char* utf32, const char* kinds, size_t length,
                                  bool characters) {
  std::vector<uint32_t> found, codes(length);
  found.reserve((1 + kLongestGram) * length);
  std::memcpy(codes.data(), utf32, length * sizeof(uint32_t));
  const auto add = [&](uint64_t hash, uint32_t odd) {
    found.push_back(static_cast<uint32_t>(mixed(hash) >> 33 << 1) | odd);
  };
  uint64_t previous = 0;
  for (size_t at = 0; at < length;) {
    const char kind = kinds[at];
    uint64_t word = codes[at++], power = kBase;
    if (kind == kSpace) continue;
    for (; kind == kLetter && at < length && kinds[at] == kLetter; power *= kBase) {
      word += codes[at++] * power;
    }
    if (!found.empty()) add(mixed(previous) + word, 0);
    add(previous = word, 0);
  }
  for (size_t start = 0; characters && start < length; ++start) {
    uint64_t gram = codes[start], power = kBase;
    for (size_t at = start + 1; at < std::min(length, start + kLongestGram); ++at, power *= kBase) {
      add(gram += codes[at] * power, 1);
    }
  }
  return found;
}

// The places of the known hashes, in order. The searches take each step together, so that they
// wait for memory together.
std::vector<uint32_t> known_places(const std::vector<uint32_t>& hashes, const Vocabulary& known) {
  std::vector<uint32_t> places(hashes.size());
  for (size_t left = known.size; left > 1; left -= left / 2) {
    const auto half = static_cast<uint32_t>(left / 2);
    for (size_t i = 0; i < hashes.size(); ++i) {
      places[i] += half * (known.hashes[places[i] + half] <= hashes[i]);
    }
  }
  size_t count = 0;
  for (size_t i = 0; i < hashes.size(); ++i) {
    places[count] = places[i];
    count += known.hashes[places[i]] == hashes[i];
  }
  places.resize(count);
  std::sort(places.begin(), places.end());
  return places;
}

}  // namespace

std::vector<Term> weigh_terms(const char* utf32, const char* kinds, size_t length,
                              const Vocabulary& vocabulary, size_t most) {
  std::vector<uint32_t> places =
      known_places(occurrences(utf32, kinds, length, vocabulary.has_characters), vocabulary);
  std::vector<double> weights;
  weights.reserve(places.size());
  double squares[2] = {};
  for (size_t start = 0, stop = 0; start < places.size(); start = stop) {
    const uint32_t place = places[weights.size()] = places[start];
    while (stop < places.size() && places[stop] == place) ++stop;
    const double damped = stop - start > 1 ? 1 + std::log(static_cast<double>(stop - start)) : 1;
    const double weight = weights.emplace_back(damped * vocabulary.idf[place]);
    squares[vocabulary.hashes[place] & 1] += weight * weight;
  }
  const double norms[2] = {std::sqrt(squares[0]), std::sqrt(squares[1])};
  std::vector<Term> terms(weights.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    const double weight = weights[i] / norms[vocabulary.hashes[places[i]] & 1];
    terms[i] = {static_cast<float>(places[i]), static_cast<float>(weight)};
  }
  if (terms.size() > most) {
    std::stable_sort(terms.begin(), terms.end(),
                     [](Term a, Term b) { return a.weight > b.weight; });
    terms.resize(most);
  }
  return terms;
}

}  // namespace lamina
