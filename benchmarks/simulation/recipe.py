"""A simulated run's fixed traits, drawn from a seeded generator."""

import math
import random

OBJECTIVES = {
    "pretraining": 4,
    "fine-tuning": 4,
    "memorising": 2,
    "dpo": 1,
    "grpo": 1,
    "gan": 1,
    "diffusion": 1,
    "ppo": 1,
}
ROUND_INTERVALS = [lead * 10**power for power in range(1, 6) for lead in (1, 2, 2.5, 3, 4, 5)]


def log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


class Recipe:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.objective = rng.choices(list(OBJECTIVES), list(OBJECTIVES.values()))[0]
        self.every = rng.choice([1, 1, 5, 10, 10, 20, 50, 100])
        self.readings = int(log_uniform(rng, 60, 3000))
        self.total = self.every * self.readings
        self.step_seconds = log_uniform(rng, 0.3, 30)
        self.epoch = max(self.every * 10, self.total // rng.choice([1, 1, 2, 3, 5, 20]))
        self.warmup = int(self.total * rng.choice([0, 0.01, 0.03, 0.1]))
        self.schedule = rng.choice(["cosine", "linear", "constant", "floor", "steps", "restarts"])
        self.batch_ramp = rng.random() < 0.1
        self.pace_noise = log_uniform(rng, 0.005, 0.25)
        self.fp16 = rng.random() < 0.4
        self.shows_scale = self.fp16 and rng.random() < 0.6
        self.rounds_rate = self.is_reinforcement and rng.random() < 0.3
        self._draw_losses()
        self._draw_evaluations()
        self._draw_launches()
        self._draw_side_metrics()

    @property
    def is_reinforcement(self) -> bool:
        return self.objective in ("grpo", "ppo")

    @property
    def has_falling_loss(self) -> bool:
        return not self.is_reinforcement and self.objective != "gan"

    def _draw_losses(self) -> None:
        rng, is_pretraining = self.rng, self.objective == "pretraining"
        self.batch_noise = log_uniform(rng, 0.005, 0.1 if is_pretraining else 0.5)
        self.heavy_tails = rng.random() < 0.4
        self.drift = rng.choice([0, 0, 0.01, 0.04])
        self.running_mean = rng.random() < 0.1
        self.curriculum = rng.random() < 0.1
        self.plateau = rng.choice([1, 1, 1, 0.4])
        self.start = rng.uniform(8, 12) if is_pretraining else rng.uniform(1, 4)
        self.end = self.start * rng.uniform(0.15, 0.4 if is_pretraining else 0.9)
        if self.objective == "diffusion":
            self.start = self.end = rng.uniform(0.05, 0.4)
            self.batch_noise = rng.uniform(0.2, 0.7)

    def _draw_evaluations(self) -> None:
        """They come every so many steps, at each epoch's end, or after a share of the run."""
        rng = self.rng
        timing = rng.choices(["round", "epoch", "share"], [55, 35, 10])[0]
        self.eval_every = self.every * max(1, self.readings // rng.choice([5, 10, 20, 60]))
        if timing == "round":
            fitting = [int(each) for each in ROUND_INTERVALS if each % self.every == 0]
            self.eval_every = min(fitting, key=lambda each: abs(math.log(each / self.eval_every)))
        elif timing == "epoch":
            self.epoch = self.eval_every = max(self.eval_every, self.every * 10)
        self.prints_epoch = rng.random() < (0.9 if timing == "epoch" else 0.5)
        self.whole_epochs = rng.random() < 0.5
        self.eval_noise = log_uniform(rng, 0.001, 0.04)
        self.announces = rng.random() < 0.75
        self.eval_seconds = log_uniform(rng, 3, 1200 if self.announces else 240)
        # The daemon may be on another host, and an evaluation may read and write nothing.
        self.shows_work = rng.random() < 0.4

    def _draw_launches(self) -> None:
        rng = self.rng
        self.save_every = self.every * max(1, self.readings // rng.choice([8, 12, 30]))
        stories = {"whole": 75, "resumed": 10, "preempted": 5, "chained": 5, "new data": 5}
        self.story = rng.choices(list(stories), list(stories.values()))[0]
        self.ends_by_hand = rng.random() < 0.05

    def _draw_side_metrics(self) -> None:
        rng = self.rng
        self.opening_norm = rng.choice([1, 1, 30, 1000])
        self.norm_growth = rng.choice([1, 1, 0.2, 8])
        self.norm_spikes = rng.choice([0, 0, 0.01, 0.05])
        self.memory = rng.choice([None, None, "steady", "peak", "cache"])
        self.reward_noise = log_uniform(rng, 0.01, 0.15)
        self.reward_start = rng.choice([0, 0.1, 0.3])
        self.dips = [rng.uniform(0.2, 1) for _ in range(rng.choice([0, 0, 1, 3]))]
        self.dip_length = rng.uniform(0.01, 0.06)

    def rate(self, step: int) -> float:
        if step < self.warmup:
            return step / self.warmup
        done = (step - self.warmup) / (self.total - self.warmup)
        return {
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "linear": 1 - done,
            "constant": 1.0,
            "floor": max(0.1, 1 - 1.5 * done),
            "steps": 0.1 ** int(done * 2.9),
            "restarts": (1 + math.cos(math.pi * (done * 2.999 % 1))) / 2,
        }[self.schedule]

    def eval_curve(self, step: int) -> float:
        done = min(step / self.total, self.plateau)
        return self.end + (self.start - self.end) / math.sqrt(1 + 300 * done)

    def curve(self, step: int) -> float:
        """The training loss with no noise."""
        done = step / self.total
        if self.objective == "dpo":
            # It stays at ln 2 for as long as the rate is small.
            trained = step**2 / (2 * self.warmup) if step < self.warmup else step - self.warmup / 2
            return 0.05 + 0.643 * math.exp(-3 * min(trained / self.total, self.plateau))
        level = self.eval_curve(step)
        if self.objective == "memorising":
            level *= 0.3 ** min(step // self.epoch, 5)
        if self.curriculum:
            level *= 1 + 0.1 * min(int(done * 3), 2)
        return level * (1 + 0.3 * self.rate(step) if self.schedule == "restarts" else 1)

    def reward(self, step: int) -> float:
        """The reward with no noise, and with dips that take back most of its gain for a while."""
        done = step / self.total
        gain = 0.6 * (1 - math.exp(-5 * done))
        for dip in self.dips:
            if dip <= done < dip + self.dip_length:
                gain *= 0.1 + 0.9 * (done - dip) / self.dip_length
        return self.reward_start + gain

    def wobble(self) -> float:
        """The factor by which one reading, a mean of `every` batches, is off the curve."""
        draw = self.rng.gauss(0, 1)
        if self.heavy_tails:
            # This makes it Student's t with four degrees of freedom.
            draw /= math.sqrt(self.rng.gammavariate(2, 2) / 4)
        spread = self.batch_noise / math.sqrt(self.every)
        return 1 + spread * draw if draw > 0 else math.exp(spread * draw)
