"""Score an exported policy on stock CarRacing. It needs only onnxruntime and gymnasium[box2d].

python examples/onnx_drive.py policy.onnx --tracks 10
"""

import argparse

import gymnasium
import numpy as np
import onnxruntime


def main(argv: list[str] | None = None) -> list[float]:
    parser = argparse.ArgumentParser(description="Score an ONNX policy on CarRacing-v3.")
    parser.add_argument("policy")
    parser.add_argument("--tracks", type=int, default=10)
    args = parser.parse_args(argv)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(args.policy, options)
    env, scores = gymnasium.make("CarRacing-v3"), []
    for seed in range(args.tracks):
        frame, _ = env.reset(seed=seed)
        state, score, ended = np.zeros(session.get_inputs()[1].shape, np.float32), 0.0, False
        while not ended:
            action, state = session.run(None, {"frame": frame, "state": state})
            frame, reward, terminated, truncated, _ = env.step(action)
            score, ended = score + reward, terminated or truncated
        scores.append(score)
        print(f"track {seed}: {score:.1f}")
    print(f"mean: {np.mean(scores):.1f}")
    return scores


if __name__ == "__main__":
    main()
