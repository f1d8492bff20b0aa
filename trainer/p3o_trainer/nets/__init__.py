"""The networks: a policy, and the prompts that go before it."""
