"""A small project of several modules for each ecosystem, with local dependencies only.

In each, the application prints a word that a library module holds. `WORD` stands for it.
"""

import io
import json
import tarfile
from typing import NamedTuple


class Sample(NamedTuple):
    label: str
    programs: tuple[str, ...]
    files: dict[str, str | bytes]
    run: str
    """Builds the application as a user would, and runs it."""
    lock: tuple[str, str] | None = None
    """The command that writes the lockfile, and the lockfile."""

    def saying(self, word):
        """The files that hold the word."""
        texts = {name: it for name, it in self.files.items() if isinstance(it, str)}
        return {name: it.replace("WORD", word) for name, it in texts.items() if "WORD" in it}


def _gem(name, code, needs=""):
    return {
        f"gems/{name}/Gemfile": "gemspec\n",
        f"gems/{name}/lib/{name}.rb": code,
        f"gems/{name}/{name}.gemspec": (
            f'Gem::Specification.new("{name}", "1.0") {{ |s|\n'
            f's.summary = "A gem"; s.authors = ["Test"]; {needs} }}\n'
        ),
    }


BUNDLER = Sample(
    "Ruby",
    ("bundle",),
    {
        "Gemfile": 'gem "core", path: "gems/core"\ngem "app", path: "gems/app"\n',
        **_gem("core", 'SAID = "WORD"\n'),
        **_gem("app", 'require "core"\nputs SAID\n', 's.add_dependency "core"'),
    },
    "bundle exec ruby -e 'require \"app\"'",
    ("bundle lock", "Gemfile.lock"),
)


def composer(*, symlink):
    def package(name, **fields):
        return json.dumps({"name": f"demo/{name}", "version": "1.0.0", **fields})

    repository = {"type": "path", "url": "packages/*", "options": {"symlink": symlink}}
    files = {
        ".gitignore": "vendor/\n",
        "composer.json": package(
            "top",
            repositories=[repository, {"packagist.org": False}],
            require={"demo/app": "*"},
            autoload={"classmap": ["legacy/"]},
        ),
        "legacy/Old.php": "<?php class Old {}\n",
        "packages/app/composer.json": package("app", require={"demo/core": "*"}),
        "packages/core/composer.json": package("core", autoload={"psr-4": {"Core\\": "src/"}}),
        "packages/core/src/Said.php": "<?php namespace Core; class Said { const IT = 'WORD'; }\n",
        "main.php": "<?php require 'vendor/autoload.php'; echo Core\\Said::IT, PHP_EOL;\n",
    }
    lock = ("composer update --no-install --no-audit", "composer.lock")
    return Sample("PHP", ("composer", "php"), files, "php main.php", lock)


def _mix_project(name, settings):
    return f"defmodule {name}.MixProject do\nuse Mix.Project\ndef project, do: [{settings}]\nend\n"


_IN_UMBRELLA = 'version: "1.0.0", build_path: "../../_build", deps_path: "../../deps"'
MIX = Sample(
    "Elixir",
    ("mix",),
    {
        ".gitignore": "_build/\ndeps/\n",
        "mix.exs": _mix_project("Top", 'apps_path: "apps"'),
        "apps/core/mix.exs": _mix_project("Core", f"app: :core, {_IN_UMBRELLA}"),
        "apps/core/lib/core.ex": 'defmodule Core do\ndef said, do: "WORD"\nend\n',
        "apps/app/mix.exs": _mix_project(
            "App", f"app: :app, {_IN_UMBRELLA}, deps: [{{:core, in_umbrella: true}}]"
        ),
        "apps/app/lib/app.ex": "defmodule App do\ndef main, do: IO.puts(Core.said())\nend\n",
    },
    "mix run -e 'App.main()'",
)

_JAVA = {
    "core/src/main/java/Core.java": 'class Core { static String said() { return "WORD"; } }\n',
    "app/src/main/java/App.java": (
        "class App { public static void main(String[] a) { System.out.println(Core.said()); } }\n"
    ),
}
DEBIAN_MAVEN_REPOSITORY = "/usr/share/maven-repo"


def maven(plugin_versions):
    """Its plugins come from Debian's repository, so it names the versions that are there."""
    coordinates = "<groupId>demo</groupId><artifactId>{}</artifactId><version>1</version>".format

    def pom(body):
        return f"<project><modelVersion>4.0.0</modelVersion>{body}</project>\n"

    def module(name, body=""):
        return pom(f"<parent>{coordinates('top')}</parent><artifactId>{name}</artifactId>{body}")

    plugins = "".join(
        f"<plugin><artifactId>{name}</artifactId><version>{version}</version></plugin>"
        for name, version in plugin_versions.items()
    )
    files = {
        ".gitignore": "target/\n",
        "pom.xml": pom(
            f"{coordinates('top')}<packaging>pom</packaging>"
            "<modules><module>core</module><module>app</module></modules>"
            "<properties><maven.compiler.source>8</maven.compiler.source>"
            "<maven.compiler.target>8</maven.compiler.target></properties>"
            f"<build><pluginManagement><plugins>{plugins}</plugins></pluginManagement></build>"
        ),
        "core/pom.xml": module("core"),
        "app/pom.xml": module(
            "app", f"<dependencies><dependency>{coordinates('core')}</dependency></dependencies>"
        ),
        **_JAVA,
    }
    run = "mvn -B package && echo && java -cp app/target/app-1.jar:core/target/core-1.jar App"
    return Sample("Java (Maven)", ("mvn", "java"), files, run)


GRADLE = Sample(
    "Java (Gradle)",
    ("gradle",),
    {
        ".gitignore": "build/\n.gradle/\n",
        "settings.gradle": "rootProject.name = 'top'\ninclude 'core', 'app'\n",
        "core/build.gradle": "plugins { id 'java-library' }\n",
        "app/build.gradle": (
            "plugins { id 'application' }\napplication { mainClass = 'App' }\n"
            "dependencies { implementation project(':core') }\n"
        ),
        **_JAVA,
    },
    "gradle --no-daemon --offline -q run",
)


def _csproj(settings="", items=""):
    return (
        '<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup>'
        f"<TargetFramework>net10.0</TargetFramework><UseAppHost>false</UseAppHost>{settings}"
        f"</PropertyGroup><ItemGroup>{items}</ItemGroup></Project>\n"
    )


DOTNET = Sample(
    ".NET",
    ("dotnet",),
    {
        ".gitignore": "bin/\nobj/\n",
        "nuget.config": "<configuration><packageSources><clear/></packageSources></configuration>",
        "Top.slnx": (
            '<Solution><Project Path="Core/Core.csproj"/>'
            '<Project Path="App/App.csproj"/></Solution>'
        ),
        "Core/Core.csproj": _csproj(),
        "Core/Core.cs": 'public class Core { public static string Said() => "WORD"; }\n',
        "App/App.csproj": _csproj(
            "<OutputType>Exe</OutputType>", '<ProjectReference Include="../Core/Core.csproj"/>'
        ),
        "App/App.cs": "System.Console.WriteLine(Core.Said());\n",
    },
    "dotnet run --no-restore --disable-build-servers --project App",
)

_SDK = "environment:\n  sdk: ^3.6.0\n"
DART = Sample(
    "Dart",
    ("dart",),
    {
        ".gitignore": ".dart_tool/\n",
        "pubspec.yaml": f"name: top\n{_SDK}workspace: [core, app]\n",
        "core/pubspec.yaml": f"name: core\n{_SDK}resolution: workspace\n",
        "core/lib/core.dart": "const said = 'WORD';\n",
        "app/pubspec.yaml": f"name: app\n{_SDK}resolution: workspace\ndependencies:\n  core: any\n",
        "app/bin/app.dart": "import 'package:core/core.dart';\nvoid main() => print(said);\n",
    },
    "cd app && dart run",
    ("dart pub get --offline", "pubspec.lock"),
)

DENO = Sample(
    "Deno",
    ("deno",),
    {
        "deno.json": '{"workspace": ["./core", "./app"]}',
        "core/deno.json": '{"name": "@demo/core", "version": "1.0.0", "exports": "./mod.ts"}',
        "core/mod.ts": 'export const said = "WORD";\n',
        "app/deno.json": "{}",
        "app/main.ts": 'import { said } from "@demo/core";\nconsole.log(said);\n',
    },
    "deno run app/main.ts",
)


def conda(channel):
    """Writes a channel with one package. Conda puts the environment's path into its command."""
    placeholder = "/opt/anaconda1anaconda2anaconda3"
    record = {"name": "say", "version": "1", "build": "0", "build_number": 0, "depends": []}
    record |= {"noarch": "generic", "subdir": "noarch"}
    members = {
        "info/index.json": json.dumps(record),
        "info/files": "bin/say\n",
        "info/has_prefix": f"{placeholder} text bin/say\n",
        "bin/say": f'#!/bin/sh\ncat "{placeholder}/../core/said"\n',
    }
    (channel / "noarch").mkdir(parents=True)
    with tarfile.open(channel / "noarch/say-1-0.tar.bz2", "w:bz2") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    listing = {"info": {"subdir": "noarch"}, "packages": {"say-1-0.tar.bz2": record}}
    (channel / "noarch/repodata.json").write_text(json.dumps(listing))
    files = {
        "environment.yml": f"channels: [{channel.as_uri()}]\ndependencies: [say]\n",
        "core/said": "WORD\n",
    }
    return Sample("Python (Conda)", ("conda",), files, "say")
