"""OpenAI Responses, as a server speaks it."""
