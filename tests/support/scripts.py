from surefoot.testing import ScriptedModel


def requests_of(agent):
    """What an agent's scripted model was asked, whatever policies surround it."""
    model = agent.model
    while not isinstance(model, ScriptedModel):
        model = model.model
    return model.requests
