// c ~ softmax(logits), z = mu[c] + exp(log_var[c] / 2) eps, and
// log q = log of the sum over k of pi[k] N(z; mu[k], exp(log_var[k])), for each row.
//
// A team takes a row. It goes through the components starting at the chosen one, so z is known
// before any other is scored and each parameter is read once. Memory bounds it.

#include "mixture.cuh"
#include "random.cuh"

namespace kg::reparam {
namespace {

constexpr int kLargestTeam = 256;

__device__ int choose_component(const Mixture& m, const LogWeights& weights, const Team& team,
                                const RowNoise& noise) {
  const int components = m.logits.size, lanes = min(team.size, kWarp), lane = team.lane % kWarp;
  if (components < 2) return 0;
  // The tickets of the components from `first` up to this lane's.
  const auto own_end = [&](int first) {
    uint64_t end = first + lane < components ? weights.tickets(m, first + lane) : 0;
#pragma unroll 1
    for (int apart = 1; apart < min(lanes, components); apart *= 2) {
      const uint64_t before = __shfl_up_sync(kAllLanes, end, apart, lanes);
      if (lane >= apart) end += before;
    }
    return end;
  };
  const auto last = [&](uint64_t end) {
    return __shfl_sync(kAllLanes, end, min(lanes, components) - 1, lanes);
  };
  uint64_t end = own_end(0), all = last(end);
#pragma unroll 1
  for (int first = lanes; first < components; first += lanes) all += last(own_end(first));
  const uint64_t ticket = noise.below(all);
  const unsigned own_lanes = kAllLanes >> (kWarp - lanes) << (threadIdx.x % kWarp - lane);
  int chosen = 0;
#pragma unroll 1
  for (int first = 0; first < components; first += lanes) {
    if (first) end = last(end) + own_end(first);
    chosen += __popc(__ballot_sync(kAllLanes, first + lane < components - 1 && end <= ticket) &
                     own_lanes);
  }
  return chosen;
}

template <int kGroup, bool kPacked>
__global__ void __launch_bounds__(kLargestTeam, kGroup == 1 ? 5 : 3)
    sample(const __grid_constant__ Forward args, int team_size) {
  const Mixture& m = args.mixture;
  const Team team(team_size);
  const int64_t row = team.index();
  // A team past the last row still takes part in its warp's shuffles.
  const int64_t cols = row < m.mu.rows ? m.mu.cols : 0;
  const bool writes = row < m.mu.rows && team.lane == 0;
  const int components = m.mu.layers;

  const RowNoise noise(*args.seed, row);
  const LogWeights weights(m, team);
  const int chosen = choose_component(m, weights, team, noise);
  // Scores are summed in float64 and then taken relative to the chosen component's. A long row's
  // scores are large, and the weight of a component hangs on their differences.
  double own_chosen_score = 0;
  float chosen_score = 0;
  LogSumExp relative_log_q;
  float* shares =
      writes && args.responsibilities ? args.responsibilities + row * components : nullptr;

  for (int first = 0; first < components; first += kGroup) {
    double sums[kGroup] = {};
    for (int64_t col = 4 * team.lane; col < cols; col += 4 * team.size) {
      Gaussian group[kGroup];
#pragma unroll
      for (int g = 0; g < kGroup; ++g) {
        const int k = component_after(chosen, first + g, components);
        if (first + g < components) group[g] = load_gaussian<kPacked>(m, row, k, col);
      }
      float* own_z = args.z + row * cols + col;
      Quad z;
      if (first == 0) {
        z = noise.normals(col);
#pragma unroll
        for (int i = 0; i < 4; ++i) z[i] = fmaf(group[0].std(i), z[i], group[0].mu[i]);
        store_quad<kPacked>(own_z, z, cols - col);
      } else {
        z = load_quad<kPacked>(own_z, 1, cols - col);
      }
#pragma unroll
      for (int g = 0; g < kGroup; ++g) {
        if (first + g >= components) break;
        float sum = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float t = (z[i] - group[g].mu[i]) * group[g].inverse_std(i);
          if (kPacked || i < cols - col) sum += fmaf(t, t, group[g].log_var[i] + kLogTwoPi);
        }
        sums[g] += sum;
      }
    }
    if (first == 0) own_chosen_score = sums[0];
    float scores[kGroup];
#pragma unroll
    for (int g = 0; g < kGroup; ++g) {
      scores[g] = static_cast<float>(first + g == 0 ? sums[g] : sums[g] - own_chosen_score);
    }
    team.reduce(scores, Add{});
    if (first == 0) chosen_score = scores[0], scores[0] = 0;
#pragma unroll
    for (int g = 0; g < kGroup; ++g) {
      if (first + g >= components) break;
      const int k = component_after(chosen, first + g, components);
      const float log_joint = fmaf(-0.5f, scores[g], weights.of(m, k));
      relative_log_q.add(log_joint);
      if (shares) shares[k] = log_joint;
    }
  }
  if (writes) args.log_q[row] = fmaf(-0.5f, chosen_score, relative_log_q.value());
  if (!shares) return;
  args.chosen[row] = chosen;
  for (int k = 0; k < components; ++k) shares[k] = fast_exp(shares[k] - relative_log_q.value());
}

template <int kGroup>
void launch_groups(const Forward& args, int team, Stream stream) {
  const Mixture& m = args.mixture;
  launch(is_packed(m.mu) && is_packed(m.log_var) ? sample<kGroup, true> : sample<kGroup, false>,
         team_grid(m.mu.rows, team, stream), args, team);
}

}  // namespace

void forward(const Forward& args, Stream stream) {
  const Cube& mu = args.mixture.mu;
  // Teams are quicker than tiles where they read whole words, and few of their lanes are idle.
  const int64_t quads = mu.cols / 4;
  const bool fills_teams =
      quads >= 2 * kWarp || (quads > 1 && 8 * quads > 7 * power_of_two(quads, 2 * kWarp));
  if (!(fills_teams && is_packed(mu) && is_packed(args.mixture.log_var)) &&
      fits_tiles(args.mixture)) {
    return forward_in_tiles(args, stream);
  }
  int team = team_size(mu.rows, mu.cols, 1, kLargestTeam);
  // A row's fixed costs are paid by each lane, so short rows share a warp when there are many.
  if (mu.rows >= 256 * sm_count() && mu.layers * mu.cols <= 512) team = min(team, 8);
  if (mu.layers == 1) {
    launch_groups<1>(args, team, stream);
  } else {
    launch_groups<kComponentsInFlight>(args, team, stream);
  }
}

}  // namespace kg::reparam
