"""The session's half of cellkeep.smolagents, which runs this source there. It binds few names."""

import typing as _typing


class _AgentTool:
    """Stands for a tool. What is not plain data crosses as a tuple that starts with a tag."""

    IMAGE = "cellkeep:png"
    PICKLE = "cellkeep:pickle"

    class Finished(BaseException):
        """Not an Exception, which the agent's code might catch."""

    def __init__(self, name: str, function: "_typing.Callable[..., object]") -> None:
        self.__name__ = name
        self.function = function

    def __repr__(self) -> str:
        return f"<tool {self.__name__}>"

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        value = self.function(*self.pack(args), **self.pack(kwargs))
        if self.__name__ == "final_answer":
            raise self.Finished
        return self.unpack(value)

    def pack(self, value: "_typing.Any") -> "_typing.Any":
        import io
        import sys

        if isinstance(value, dict):
            return {self.pack(key): self.pack(item) for key, item in value.items()}
        for kind in list, tuple, set, frozenset:
            if isinstance(value, kind):
                return kind(map(self.pack, value))
        if value is None or type(value) in (bool, int, float, str, bytes):
            return value
        if (images := sys.modules.get("PIL.Image")) and isinstance(value, images.Image):
            value.save(image := io.BytesIO(), "png")
            return self.IMAGE, image.getvalue()
        if (numpy := sys.modules.get("numpy")) and isinstance(value, (numpy.generic, numpy.ndarray)):
            plain = value.tolist()
            if type(plain) is not type(value):  # a long double stays one
                return self.pack(plain)
        return str(value) if self.__name__ == "final_answer" else value

    @classmethod
    def unpack(cls, value: "_typing.Any") -> object:
        if type(value) is tuple and value[:1] == (cls.PICKLE,):
            import pickle

            return pickle.loads(value[1])
        return value
