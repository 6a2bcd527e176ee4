"""Each kind of observation, action and mask is learned. The toys check every action against its space and mask."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from support import QUICK, batch_of, learned, lively_policy
from toys import Mixed, Shown, Toy

import pettingtimat as pt
from pettingtimat.model import pictures
from pettingtimat.model.distribution import Distribution, Noise
from pettingtimat.wrappers.spaces.actions import Actions
from pettingtimat.wrappers.spaces.pictures import MAX_PIXELS, Picture, is_picture


@pytest.mark.parametrize(
    "space",
    [
        Box(0, 1, (), np.float64),
        Box(-3, 3, (2, 3, 2), np.int16),
        Box(0, 1, (3,), bool),
        Box(1e6, 3e6, (2,)),
        Box(0, 1e-6, (2,)),
        Discrete(5, start=-2),
        MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [1, -7]]),
        MultiBinary((2, 2)),
        Dict(a=Discrete(3), b=Tuple([MultiBinary(2), Dict(c=Box(0, 9, (2,)), d=Discrete(2))])),
        Dict(observation=Box(0, 1, (2,)), zed=Discrete(2)),
        Dict(entities=Box(0, 1, (2, 2)), zed=Discrete(2)),
        Dict(entities=Discrete(2), entity_mask=MultiBinary(2)),  # not the entity format, so ordinary input
        Box(0, 255, (24, 32, 3), np.uint8),
        Box(0, 1e6, (2, 90, 70)),
        Dict(a=Box(0, 255, (20, 20), np.uint8), b=Discrete(2), c=Box(0, 1, (16, 24, 2))),
    ],
    ids=lambda space: " ".join(str(space).split())[:50],
)
def test_every_kind_of_observation_is_learned_and_survives_a_checkpoint(space, tmp_path):
    env = Shown(space)
    policy, score = learned(env, 1000)
    assert score > 0.95
    policy.save(tmp_path / "policy.safetensors")
    team = pt.load(tmp_path / "policy.safetensors").bind()
    answers = [team.act(env.reset(seed=seed)[0], deterministic=True) == env.cues or team.reset() for seed in range(10)]
    assert np.mean([bool(answer) for answer in answers]) >= 0.8


def test_agents_may_see_different_kinds_of_thing():
    class Uneven(Shown):
        def observation_space(self, agent):
            return [Discrete(4), Box(0, 50, (7,)), Box(0, 255, (16, 16, 1), np.uint8)][int(agent[-1])]

    assert learned(Uneven(None, agents=3), 2000)[1] > 0.95


@pytest.mark.parametrize(
    ("shape", "dtype", "read_as"),
    [
        ((457, 120, 3), np.uint8, (115, 30, 3)),
        ((3, 84, 84), np.float32, (42, 42, 3)),
        ((4, 32, 48, 3), np.uint8, (32, 48, 12)),
        ((19, 19, 17), bool, (19, 19, 17)),
        ((64, 64), np.uint8, (64, 64, 1)),
        ((100, 50), np.float32, None),
        ((7, 7, 3), np.uint8, None),
    ],
)
def test_images_are_told_from_tables_and_averaged_down(shape, dtype, read_as):
    space = Box(0, 255 if dtype is np.uint8 else 1, shape, dtype, seed=0)
    assert is_picture(space) == bool(read_as)
    if read_as:
        picture, value = Picture(space), space.sample()
        assert picture.shape == read_as and np.prod(read_as[:2]) <= MAX_PIXELS
        first = 0 if shape[0] >= 16 else 1
        stacked = np.moveaxis(value, (first, first + 1), (0, 1))
        corner = stacked[(read_as[0] - 1) * picture.factor :, (read_as[1] - 1) * picture.factor :]
        np.testing.assert_allclose(
            picture.read(value)[-1, -1], corner.mean((0, 1)).ravel(), atol=0.5 * picture.in_bytes + 1e-6
        )


def test_pictures_in_chunks_give_the_same_gradient_and_keep_no_activations(monkeypatch):
    encoder, images = pictures.PictureEncoder((40, 40, 3), 8), torch.randint(9, (64, 40, 40, 3), dtype=torch.uint8)

    def gradient_and_bytes():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.nbytes) or t, lambda t: t):
            loss = encoder(images.numpy())[:, 0].sum()
        return torch.autograd.grad(loss, encoder.layers[0].weight)[0], sum(kept)

    whole, whole_bytes = gradient_and_bytes()
    monkeypatch.setattr(pictures, "_CHUNK_VALUES", 8 * 40 * 40 * 3)
    chunked, chunked_bytes = gradient_and_bytes()
    torch.testing.assert_close(chunked, whole, atol=1e-3, rtol=1e-3)
    assert chunked_bytes <= images.nbytes < whole_bytes / 4


@pytest.mark.parametrize(
    "kinds",
    [
        [Discrete(4, start=-7)],
        [MultiDiscrete([[2, 3], [5, 2]], start=[[0, 3], [-1, 0]])],
        [MultiBinary((2, 2))],
        [Box(np.float32([-2, 0]), np.float32([5, 3.5]))],
        [Box(np.float32([-np.inf, -2, -np.inf]), np.float32([np.inf, np.inf, 4]))],
        [Box(-2, 4, (), np.int32)],
        [Dict(move=Box(-4, 4, (1,)), say=Discrete(3))],
        [],  # one agent of each kind
    ],
    ids=str,
)
def test_every_kind_of_action_is_learned(kinds):
    assert learned(Mixed(*kinds), 3000 if kinds and "inf" not in str(kinds) else 8000)[1] > 0.9


def test_one_of_a_thousand_actions_is_found():
    class Needle(Toy):
        def reward(self, actions):
            return float(actions["agent_0"] == 777)

    assert learned(Needle(agents=1, length=1, truncates=False, actions=1000), 12_000, envs=64, batch=512)[1] == 1


@pytest.mark.parametrize("seed", range(5))
def test_any_controls_land_in_the_box_in_order_and_can_reach_its_ends(seed):
    rng = np.random.default_rng(seed)
    low = rng.normal(0, 100, 6).astype(np.float32)
    box = Box(np.where(rng.random(6) < 0.3, -np.inf, low), np.where(rng.random(6) < 0.3, np.inf, low + 50), dtype=float)
    values = np.array([Actions(box).read(np.zeros(1), np.full(6, u)) for u in (-1e4, -3, 0, 0.1, 3, 1e4)])
    assert all(map(box.contains, values)) and (np.abs(np.sign(np.diff(values, axis=0)).sum(0)) == 5).all()
    both = box.bounded_below & box.bounded_above
    np.testing.assert_allclose(values[[0, -1]][:, both], [box.low[both], box.high[both]])


def test_log_probabilities_and_entropy_are_those_of_torchs_distributions_and_of_the_samples():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, 4, generator=generator)
    mean, log_spread = torch.randn(2, 3, generator=generator)
    log_spread = log_spread / 4 - 1
    parts = logits.log_softmax(-1), mean, log_spread, torch.tensor([True, True, False])
    ours = Distribution(*(part.expand(20_000, *part.shape) for part in parts))
    actions = ours.sample(Noise(np.random.default_rng(0)))
    choices, controls = (
        torch.distributions.Categorical(logits=logits),
        torch.distributions.Normal(mean[:2], log_spread[:2].exp()),
    )
    expected = choices.log_prob(actions[:, :2]).sum(1) + controls.log_prob(actions[:, 2:4]).sum(1)
    torch.testing.assert_close(ours.log_prob(actions), expected)
    after_tanh = expected - (1 - actions[:, 2:4].tanh() ** 2).log().sum(1)
    assert ours.entropy()[0].item() == pytest.approx(-after_tanh.mean().item(), abs=0.1) and not actions[:, 4].any()


class Masked(Toy):
    """The highest legal option is wanted. Sometimes there is one, and sometimes none."""

    def __init__(self, where, form, counts=None):
        super().__init__(length=2, truncates=False, features=5)
        self.where, self.form, self.counts = where, form, counts or [5]
        self.choices = MultiDiscrete(counts, start=[1] * len(counts)) if counts else Discrete(5, start=1)
        if where == "observation":
            self.seen = Dict(observation=self.seen, action_mask=MultiBinary(sum(self.counts)))

    def begin(self):
        self.legal = {agent: [self.rng.random(count) < 0.4 for count in self.counts] for agent in self.agents}

    def observe(self, agent):
        blank, mask = np.zeros(5, np.float32), self.form(self.legal[agent])
        return blank if self.where == "infos" else {"observation": blank, "action_mask": mask}

    def info(self, agent):
        return {"action_mask": self.form(self.legal[agent])} if self.where == "infos" else {}

    def is_legal(self, agent, action):
        return all(
            legal[part - 1] or not legal.any() for legal, part in zip(self.legal[agent], np.ravel(action), strict=True)
        )

    def reward(self, actions):
        best = [[len(legal) - legal[::-1].argmax() for legal in self.legal[agent]] for agent in actions]
        return np.mean(np.reshape(list(actions.values()), (2, -1)) == best) / 2


@pytest.mark.parametrize(
    ("where", "form", "counts"),
    [
        ("observation", lambda legal: legal[0], None),
        ("undeclared", lambda legal: legal[0].astype(np.int8), None),
        ("infos", lambda legal: legal[0].astype(int).tolist(), None),
        ("observation", np.concatenate, [2, 3]),
        ("infos", lambda legal: tuple(part.astype(np.int8) for part in legal), [2, 3]),
        ("infos", lambda legal: [part.tolist() for part in legal], [4, 2]),
        ("infos", np.stack, [3, 3]),
    ],
)
def test_masks_are_obeyed_in_any_place_and_form(where, form, counts):
    assert learned(Masked(where, form, counts), 2500)[1] > 0.9


@pytest.mark.parametrize(
    ("declared", "mask", "legal"),
    [
        (None, [0, 1, 2], [[1, 0], [0, 1], [1, 1]]),  # Gymnasium's
        (MultiBinary(3), [0, 1, 1], [[1, 0], [1, 1], [1, 1]]),
        (None, [False, True, True], [[1, 0], [1, 1], [1, 1]]),
        (None, [1, 0, 0, 1, 1, 1], [[1, 0], [0, 1], [1, 1]]),  # sb3-contrib's
    ],
)
def test_a_multi_binary_mask_is_read_by_its_convention(declared, mask, legal):
    assert Actions(MultiBinary(3), declared).legal(np.array(mask)).tolist() == legal


@pytest.mark.parametrize("seed", range(5))
def test_a_nested_mask_allows_what_gymnasium_would_sample(seed):
    rng = np.random.default_rng(seed)
    space = Dict(a=Discrete(4), b=Tuple([Box(0, 1, (2,)), MultiDiscrete([2, 3])]), seed=seed)
    a, c, d = (np.int8(rng.permutation(count) < rng.integers(1, count + 1)) for count in (4, 2, 3))
    mask = {"a": a, "b": (None, (c, d))}
    ours, theirs = (
        [draw() for _ in range(200)] for draw in (lambda: Actions(space).random(mask, rng), lambda: space.sample(mask))
    )
    assert all(map(space.contains, ours))
    assert {(x["a"], *x["b"][1]) for x in ours} == {(x["a"], *x["b"][1]) for x in theirs}


def test_a_policy_refuses_another_kind_of_action():
    with pytest.raises(pt.UsageError, match="has 0 continuous values in an action, but this environment has 2"):
        pt.evaluate(pt.TIMAT(Mixed(Discrete(1))), Mixed(Box(0, 1, (2,))), 1)


class Stateful(Toy):
    """Only the state says what the episode will pay."""

    def __init__(self, show, declared=None):
        super().__init__(length=1, truncates=False)
        self.show = show
        if declared is not None:
            self.state_space = declared

    def begin(self):
        self.prize = int(self.rng.integers(2))

    def state(self):
        return self.show(self.prize)

    def reward(self, actions):
        return self.prize


def refuse(prize):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("show", "declared", "used"),
    [
        (lambda prize: np.float32([1e6 * prize, 3]), Box(0, 1e6, (2,)), True),
        (lambda prize: [prize], None, True),
        (lambda prize: np.float32([prize]), Box(0, 1, (9,)), True),
        (lambda prize: {"prize": prize}, Dict(prize=Discrete(2)), True),
        (lambda prize: np.full((300, 200, 3), 200 * prize, np.uint8), None, True),
        (refuse, Box(0, 1, (2,)), False),
        (lambda prize: np.zeros(1 + prize), None, False),
        (lambda prize: "text", None, False),
    ],
)
def test_the_critic_reads_any_state_and_does_without_one_that_it_cannot(show, declared, used):
    env = Stateful(show, declared)
    loss = pt.HAPPO(pt.TIMAT(env, width=16), env, **QUICK).learn(1024).metrics[-1]["value_loss"]
    assert loss < 0.1 if used else loss > 0.7


def test_buffers_that_the_environment_reuses_are_copied_in_time():
    class Thrifty(Toy):
        def __init__(self):
            super().__init__(length=3)
            self.buffer = np.zeros(3, np.float32)

        def observe(self, agent):
            self.buffer[:] = self.time + 1
            return self.buffer

        state = lambda self: self.buffer  # noqa: E731

    envs = batch_of(Thrifty, 1)
    first = envs.reset(np.zeros(1))
    steps = [envs.step(np.zeros((1, 2, 1))) for _ in range(3)]
    moments = [first, steps[0].next, steps[1].next, steps[2].final, steps[2].next]
    assert [(each.view.own[0, 0, 0], each.state.features[0, 0]) for each in moments] == [
        (n, n) for n in (1, 2, 3, 4, 1)
    ]


def test_an_environment_may_change_its_actions_in_place():
    class Rough(Mixed):
        def step(self, actions):
            result = super().step(actions)
            for action in actions.values():
                action *= 0
            actions.clear()
            return result

    assert learned(Rough(Box(-2, 4, (1,)), MultiBinary(2)), 4000)[1] > 0.9


@pytest.mark.parametrize("wrap", [np.float32, np.int8, np.bool_, np.atleast_1d, np.atleast_2d, torch.tensor])
def test_rewards_may_be_numpy_scalars_or_arrays_of_one(wrap):
    env = Toy()
    env.reward = lambda actions: wrap(1)
    assert pt.evaluate(lively_policy(env), env, 2).mean_return == 5
