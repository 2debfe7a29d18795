"""What SIGHUP does to hosts, secrets and the proxy."""

from support.listening import Listener, tenant
from support.network import CompanyProxy, Site
from support.reaching import VALUE, WITH_TOKEN, get, getter, host, profile_with_secret, proxies, url


def allowing(name, *sites):
    lines = [f"[profile {name}]", *(f"allow_host = {host(site)}" for site in sites)]
    return "\n".join([*lines, tenant(name, f"profile = {name}")])


def test_hosts_are_given_and_withdrawn_and_the_proxy_stays(tmp_path, plain, running):
    other = running(Site())
    with Listener(tmp_path, allowing("a")) as server, server.connect("a") as client:
        session = getter(client, "s")
        assert get(getter(client), url(plain))["status"] == "error" and proxies(server) == []
        server.reload(allowing("a", plain, other))
        assert get(session, url(plain))["value"] == "hello"
        first = proxies(server)
        # It keeps its sandbox, and its hosts change all the same.
        temporary = getter(client, "t", temporary=True)
        assert get(temporary, url(other))["value"] == "hello"

        server.reload(allowing("a", plain) + allowing("b", other))
        with server.connect("b") as added:
            assert get(getter(added), url(other))["value"] == "hello"
        for one in session, temporary:
            assert [get(one, url(site))["status"] for site in (plain, other)] == ["ok", "error"]
        assert proxies(server) == first and client.call("usage")["network_received"] > 0

        server.reload(allowing("a"))
        reached = plain.connections
        assert "withdrawn" in get(temporary, url(plain))["warnings"][0]
        assert get(session, url(plain))["status"] == "error" and plain.connections == reached


def test_a_secret_is_granted_replaced_and_withdrawn(tmp_path, secure, authority):
    profile = profile_with_secret(tmp_path, secure, authority)

    def sent(session, header=WITH_TOKEN):
        assert get(session, url(secure), header)["status"] == "ok"
        return secure.requests[-1].headers["Authorization"]

    with (
        Listener(tmp_path, profile[profile.index("[profile") :] + tenant("a")) as server,
        server.connect("a") as client,
    ):
        session = getter(client, "s")
        server.reload(profile + tenant("a", "secret = TOKEN"))
        assert sent(session) == VALUE
        first = proxies(server)
        server.reload(tenant("b") + profile + tenant("a", "secret = TOKEN"))
        assert proxies(server) == first

        (tmp_path / "next").write_text("rotated")
        (tmp_path / "next").replace(tmp_path / "token")
        server.reload()
        assert sent(session) == "rotated"

        temporary = getter(client, "t", temporary=True)
        assert sent(temporary) == "rotated"
        seen = len(secure.requests)
        server.reload(profile + tenant("a"))
        get(temporary, url(secure), WITH_TOKEN)
        assert "rotated" not in [request.headers["Authorization"] for request in secure.requests[seen:]]


def test_what_only_the_proxy_can_refuse_leaves_the_old_configuration_too(tmp_path, plain, running):
    company = running(CompanyProxy("me:password"))
    (tmp_path / "empty").touch()
    good = allowing("a", plain)
    with Listener(tmp_path, good) as server, server.connect("a") as client:
        session = getter(client, "s")
        for bad in (
            f"[secret TOKEN]\nfile = empty\nhost = {host(plain)}\n{good}",
            good.replace("]\n", "]\nupstream_proxy = ftp://me:password@nowhere\n", 1),
        ):
            assert server.reload(bad + tenant("b"))["outcome"] != "ok"
            assert server.request("GET", "/v1/sessions", name="b").status == 401
            assert get(session, url(plain))["value"] == "hello"
        server.reload(good.replace("]\n", f"]\nupstream_proxy = http://me:password@{host(company)}\n", 1))
        assert get(session, url(plain))["value"] == "hello" and len(company.lines) == 1
        assert "password" not in server.log.read_text()
